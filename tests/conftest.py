import signal

import hypothesis
import pytest
import torch

import fakekernels

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=300, database=None)
hypothesis.settings.load_profile("seeded")

# A job in the background inherits these as ignored, and would pass that on to the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def patched():
    """Every test starts with all rules on, whatever the one before it did."""
    torch.manual_seed(0)
    fakekernels.enable()


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its exit status, output and error output."""
    from fakekernels.cli import main

    def run(*args):
        try:
            status = main(list(map(str, args)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
