"""Self-play and GRPO training for language models. docs/python.md is the manual."""

from ._commands import evaluate, grpo, resume, train
from ._domains import Invalid
from ._program import StretchError
from ._results import Evaluation, Run
from ._sandbox import Ran, run_python

__all__ = ["Evaluation", "Invalid", "Ran", "Run", "StretchError", "evaluate", "grpo", "resume", "run_python", "train"]

# Within a run, `stretch` is a stand-in with these three names and no submodules. A pickled reward must find them there.
run_python.__module__ = Ran.__module__ = Invalid.__module__ = __name__
