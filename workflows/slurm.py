"""Run any fieldpheno command on workers that SLURM starts.

\b
    pip install -e ".[slurm]"
    python workflows/slurm.py --queue cpu --jobs 8 -- run /shared/field.tif
    python workflows/slurm.py --queue gpu --gpu -- campaign /shared/flights -o /shared/results

The mosaics, the output and this Python environment must be on a file system shared by all nodes.
"""

import subprocess
import sys

import click
from dask_jobqueue import SLURMCluster


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--queue", help="The partition.")
@click.option("--account")
@click.option("--interface", help="The network interface through which nodes reach this host, such as ib0.")
@click.option("--jobs", default=4)
@click.option("--cores", default=16, help="CPU cores per job.")
@click.option("--walltime", default="02:00:00")
@click.option("--gpu", is_flag=True, help="Request one GPU per job.")
@click.option("--dry-run", is_flag=True, help="Print the job script and submit nothing.")
@click.argument("command", nargs=-1, required=True)
def main(
    command: tuple[str, ...], jobs: int, cores: int, gpu: bool, dry_run: bool, **cluster_options: str
) -> None:
    with SLURMCluster(
        cores=cores,
        memory=f"{cores + 2 + 4 * gpu} GB",
        # One process uses the GPU, and its threads read and vectorize concurrently.
        processes=1 if gpu else max(cores // 4, 1),
        job_extra_directives=["--gres=gpu:1"] if gpu else [],
        scheduler_options={"dashboard": False},
        **cluster_options,
    ) as cluster:
        if dry_run:
            click.echo(cluster.job_script())
            return
        # Jobs that reach their wall time are replaced.
        cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)
        options = ["--scheduler", cluster.scheduler_address, "--device", "cuda" if gpu else "cpu"]
        sys.exit(subprocess.call([sys.executable, "-m", "fieldpheno", *command, *options]))


if __name__ == "__main__":
    main()
