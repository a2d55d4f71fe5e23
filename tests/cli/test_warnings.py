"""How a command prints warnings."""

import warnings

from uqjax.machine.console import telling_warnings


def test_each_command_prints_a_repeated_warning_once(capsys):
    for _ in range(2):
        with telling_warnings():
            warnings.simplefilter("always")
            for message in ("Few rows.", "No labels.", "Few rows."):
                warnings.warn(message, stacklevel=1)
        assert capsys.readouterr().err == "warning: Few rows.\nwarning: No labels.\n"
