"""Measure `evaldash ingest` beside Inspect's `read_eval_log` on one log, each as a process.

    python -m venv .inspect && .inspect/bin/pip install inspect-ai
    python -m benchmarks.inspect_import .inspect/bin/python

Inspect writes the log itself, offline: it runs 50 samples on its mock model, which are then repeated with
new ids and questions.
"""

import argparse
import shlex
import subprocess
import tempfile
from pathlib import Path

from benchmarks.speed.fixtures import delete_path
from benchmarks.speed.targets import print_header, print_ratios
from benchmarks.speed.timing import EVALDASH, measure_interleaved

# Runs in the peer's environment. Its arguments are the log's path and its number of samples.
WRITE_LOG_SCRIPT = """
import sys

def reject_network_access(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError(f"this benchmark is offline, and does not allow {event}")

sys.addaudithook(reject_network_access)

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes, match

TEMPLATE_COUNT = 50

def generate_output(messages, *_):
    output = ModelOutput.from_content("mockllm", "Let me add these up step by step. " * 8 + "It is 4.")
    output.usage = ModelUsage(input_tokens=20, output_tokens=70, total_tokens=90)
    return output

def build_question(index):
    return f"Question {index}: a shop sells {index} pens and then two more. How many has it sold?"

log_path, sample_count = sys.argv[1], int(sys.argv[2])
dataset = [
    Sample(build_question(index), target=str(4 + index % 2), metadata={"topic": f"t{index % 5}"})
    for index in range(TEMPLATE_COUNT)
]
task = Task(name="sums", dataset=dataset, scorer=[match(), includes()])
model = get_model("mockllm/model", custom_outputs=generate_output)
(log,) = eval(task, model=model, log_dir="templates", display="none")
log = read_eval_log(log.location)
assert log.status == "success", log.error
templates = log.samples
log.samples = [
    templates[index % TEMPLATE_COUNT].model_copy(update={"id": index + 1, "input": build_question(index)})
    for index in range(sample_count)
]
log.eval.dataset.samples = log.results.total_samples = log.results.completed_samples = sample_count
log.eval.dataset.sample_ids = list(range(1, sample_count + 1))
write_eval_log(log, log_path)
"""
READ_LOG_SCRIPT = (
    "import sys; from inspect_ai.log import read_eval_log; assert read_eval_log(sys.argv[1]).samples"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer_python", type=Path, help="an interpreter that has inspect-ai installed")
    parser.add_argument("--samples", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--format", choices=["eval", "json"], default="eval")
    args = parser.parse_args()
    peer_python = str(args.peer_python.absolute())
    log_name = f"sums.{args.format}"
    commands = {
        "Inspect's `read_eval_log`": shlex.join([peer_python, "-c", READ_LOG_SCRIPT, log_name]),
        "`ingest`": f"{EVALDASH} ingest {log_name} --store output",
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_command = [peer_python, "-c", WRITE_LOG_SCRIPT, log_name, str(args.samples)]
        subprocess.run(write_command, check=True, cwd=directory)
        print(f"{args.samples:,} samples, {(directory / log_name).stat().st_size / 1e6:.0f} MB")
        measurements = measure_interleaved(
            commands, directory, args.rounds, setup=lambda: delete_path(directory / "output")
        )
    print_header()
    print_ratios(measurements, {})


if __name__ == "__main__":
    main()
