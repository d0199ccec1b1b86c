"""A step is one stay of a task in a worker: from its start, or a trigger's event, to a wait or its end."""
