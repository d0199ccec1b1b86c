"""Chromium, signed in to the testbed's Airflow."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.testbed import machine
from tests.testbed.scenario import PATIENCE

expect.set_options(timeout=1000 * PATIENCE)


@contextlib.contextmanager
def chromium():
    machine.install_packages("chromium")
    with sync_playwright() as playwright:
        # Chromium looks up its maker's hosts by itself, and has no need to.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


class Window:
    """A browser's window on a run. ``view`` is our frame, or the page itself after ``open_alone``."""

    def __init__(self, browser, airflow, run, user):
        self.url, self.run = airflow.url, run
        self.tasks = f"{self.url}/dags/{run.dag_id}/runs/{run.run_id}/tasks"
        self.page = browser.new_context(viewport={"width": 1500, "height": 1000}, locale="en-US").new_page()
        self.page.set_default_timeout(1000 * PATIENCE)
        self.view = self._frame = self.page.frame_locator("iframe[title='Batch job']")
        self.page.goto(f"{self.url}/auth/login")
        self.page.locator("input[name=username]").fill(user)
        self.page.locator("input[name=password]").fill(user)
        self.page.keyboard.press("Enter")
        self.page.wait_for_url(f"{self.url}/", wait_until="commit")

    def open(self, task, fragment=""):
        if self.page.url != (url := f"{self.tasks}/{task}/plugin/batch-job{fragment}"):  # Airflow's UI is slow to load
            self.page.goto(url, wait_until="commit")
        self.view = self._frame
        return self.view

    def open_alone(self, task):
        """The tab without Airflow's UI around it, which takes a fraction of the time."""
        self.page.goto(f"{self.url}/batch/{self.run.dag_id}/view?run_id={self.run.run_id}&task_id={task}")
        self.view = self.page
        return self.view

    def press(self, action, milliseconds=0, **fields):
        self.view.get_by_role("button", name=action, exact=True).click(delay=milliseconds)
        for label, value in fields.items():
            self.view.get_by_label(label, exact=True).fill(value)
        self.view.get_by_role("button", name=f"{action.removesuffix(' all')} job").click()
        expect(self.view.locator("dialog")).to_have_count(0)

    def reach(self, target):
        """With the Tab key alone, from the top of the view if need be."""
        expect(target).to_be_visible()
        for _ in range(150):
            if target.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"The Tab key does not reach {target}")

    def enter(self, target):
        self.reach(target)
        self.page.keyboard.press("Enter")
