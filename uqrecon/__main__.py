"""The `uqrecon` command's entry point."""

import signal


def main() -> None:
    """Until the slow imports are done there is nothing to tidy, so Ctrl-C just ends the program."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from uqrecon import cli

    cli.main()


if __name__ == "__main__":
    main()
