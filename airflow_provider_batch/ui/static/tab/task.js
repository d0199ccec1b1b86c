// The task instance that our frame was opened for.

import { root } from "../shared/airflow.js";
import { address, call } from "../shared/server.js";

const task = new URLSearchParams(location.search);
// Airflow leaves the placeholder in for a task that is not mapped.
if (!/^\d+$/.test(task.get("map_index"))) task.delete("map_index");

export const route = (name, parameters) => address(name, [...task, ...parameters]);

/** The error that ended a try, from Airflow's log of it. */
export async function errorOf(tryNumber) {
  const dag = location.pathname.split("/").at(-2);
  const [run, name] = ["run_id", "task_id"].map((each) => encodeURIComponent(task.get(each)));
  const log = new URL(`api/v2/dags/${dag}/dagRuns/${run}/taskInstances/${name}/logs/${tryNumber}`, root);
  const { content } = await call(address(log, [["map_index", task.get("map_index")], ["full_content", true]]));
  return content.findLast((line) => line.error_detail?.length)?.error_detail[0].exc_value ?? null;
}
