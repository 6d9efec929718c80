"""A scaling study as Slurm jobs: one for each size that lacks runs, then one for the report."""

from pathlib import Path

import msgspec

from m3mpi.cluster import batch
from m3mpi.cluster.batch import Directives, Site
from m3mpi.studies.study import Study


class Queueing:
    def __init__(self, study: Study, folder: Path, site: Site) -> None:
        self.study, self.folder, self.site = study, folder, site
        queued = batch.queued() if study.submitted else set()
        self.pending = {size: job for size, job in study.submitted.items() if job in queued}

    def scripts(self, sizes: list[int], tasks_per_node: int | None) -> dict[int, str]:
        """For those sizes that are neither finished nor still in the queue."""
        scripts = {}
        for ranks in sizes:
            if ranks in self.pending or not self.study.missing(self.folder, ranks):
                continue
            shape: Directives = {"job-name": f"scale-{ranks}", "ntasks": str(ranks)}
            if tasks_per_node:
                shape["nodes"] = str(-(-ranks // tasks_per_node))
                shape["ntasks-per-node"] = str(min(ranks, tasks_per_node))
            scripts[ranks] = self._script(shape, "measure", f"--ranks={ranks}")
        return scripts

    def submit(self, scripts: dict[int, str]) -> list[str]:
        """Returns the jobs' ids, of which the last is the report's."""
        for ranks, script in scripts.items():
            self.pending[ranks] = batch.submit(script, self.site.options)
            msgspec.structs.replace(self.study, submitted=self.pending).write(self.folder)
        last: Directives = {"job-name": "scale-report"}
        if self.pending:  # afterok would wait for ever after a failed size
            last["dependency"] = ":".join(["afterany", *self.pending.values()])
        return [
            *map(self.pending.__getitem__, scripts),
            batch.submit(self._script(last, "report"), self.site.options),
        ]

    def _script(self, directives: Directives, command: str, *flags: str) -> str:
        log = str(self.folder).replace("%", "%%") + "/%x-%j.out"
        if log.isprintable() and "\\" not in log:  # a backslash turns off Slurm's patterns
            directives = directives | {"output": log}
        return batch.fill(
            "scale.sbatch", self.site, directives, [command, str(self.folder), *flags]
        )
