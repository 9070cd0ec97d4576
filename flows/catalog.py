"""Each flow, and its steps for a dry run, under the name that its recipes begin with."""

from trainshed.flows.benchmark import benchmark_flow, benchmark_steps
from trainshed.flows.finetune import finetune_flow, finetune_steps
from trainshed.flows.search import search_flow, search_steps
from trainshed.flows.train import train_flow, train_steps

FLOWS = {"train": train_flow, "benchmark": benchmark_flow, "search": search_flow, "finetune": finetune_flow}
STEPS = {
    "train": train_steps,
    "benchmark": benchmark_steps,
    "search": search_steps,
    "finetune": finetune_steps,
}
