"""A scaling study as Slurm jobs: one for each size that lacks runs, then one for the report."""

from pathlib import Path

import msgspec

from m3mpi.cluster import batch
from m3mpi.cluster.batch import Directives, Site
from m3mpi.studies.study import Study

_REPORT_MB = 2048


class Queueing:
    """`rank_mb` is the memory to ask for each rank, if its node is shared."""

    def __init__(self, study: Study, folder: Path, site: Site, rank_mb: int | None) -> None:
        self.study, self.folder, self.site, self.rank_mb = study, folder, site, rank_mb
        self.queued = batch.queued(site) if study.submitted or study.report_job else set()
        self.pending = {size: job for size, job in study.submitted.items() if job in self.queued}

    def jobs(self, sizes: list[int], tasks_per_node: int | None) -> dict[int, Directives]:
        """For those sizes that are neither finished nor still in the queue."""
        return {
            ranks: self._shape(ranks, tasks_per_node)
            for ranks in sizes
            if ranks not in self.pending and self.study.missing(self.folder, ranks)
        }

    def _shape(self, ranks: int, tasks_per_node: int | None) -> Directives:
        shape: Directives = {"job-name": f"scale-{ranks}", "ntasks": str(ranks)}
        if tasks_per_node:
            shape["nodes"] = str(-(-ranks // tasks_per_node))
            shape["ntasks-per-node"] = str(min(ranks, tasks_per_node))
        # Other jobs on its nodes would spoil the times. A memory of 0 is all that a node has.
        shape["exclusive"] = "" if self.site.sets_sharing else None
        if self.site.sets_memory:
            return shape
        if self.site.sets_sharing and self.rank_mb:
            return shape | {"mem-per-cpu": f"{self.rank_mb}M"}
        return shape | {"mem": "0"}

    def measuring(self, ranks: int, shape: Directives) -> str:
        return self._script(shape, "measure", f"--ranks={ranks}")

    def submit(self, jobs: dict[int, Directives]) -> list[str]:
        """Returns the jobs' ids, of which the last is the report's."""
        for ranks, shape in jobs.items():
            self.pending[ranks] = batch.submit(self.measuring(ranks, shape), self.site, shape)
            self._note(submitted=self.pending, report_job=None)
        if self.study.report_job not in self.queued:
            shape = {"job-name": "scale-report", "exclusive": ""}
            shape |= {} if self.site.sets_memory else {"mem": f"{_REPORT_MB}M"}
            if self.pending:  # afterok would wait for ever after a failed size
                shape["dependency"] = ":".join(["afterany", *self.pending.values()])
            self._note(report_job=batch.submit(self._script(shape, "report"), self.site, shape))
        return [*(self.pending[ranks] for ranks in jobs), str(self.study.report_job)]

    def _note(self, **submissions: object) -> None:
        self.study = msgspec.structs.replace(self.study, **submissions)
        self.study.write(self.folder)

    def _script(self, directives: Directives, command: str, *flags: str) -> str:
        log = str(self.folder).replace("%", "%%") + "/%x-%j.out"
        if log.isprintable() and "\\" not in log:  # a backslash turns off Slurm's patterns
            directives = directives | {"output": log}
        return batch.fill(
            "scale.sbatch", self.site, directives, [command, str(self.folder), *flags]
        )
