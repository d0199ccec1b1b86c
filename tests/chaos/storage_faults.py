"""What befalls the files of one job. All of it is done on the site, where every work_dir can be seen."""

import posixpath


def purge(site, directory):
    site.user("rm", "-rf", _tree_of(directory) or directory)


def damage(site, directory):
    tree = _tree_of(directory)
    files = [f"{tree}/journal/1"] if tree else [f"{directory}/.batch/{name}.json" for name in ("job", "watch")]
    site.user("truncate", "--size=9", *files)


def reveal_exit_record(site, directory):
    """Return whether the job had written it."""
    script = 'cd "$0/.batch" && mv exit/exit.new late && rmdir exit && mv late exit'
    return site.user("sh", "-c", script, directory, check=False).returncode == 0


def _tree_of(directory):
    before, trees, after = directory.partition("/trees/")
    return posixpath.join(before, "trees", after.partition("/")[0]) if trees else None
