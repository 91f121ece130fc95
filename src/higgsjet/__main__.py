"""The entry point of `python -m higgsjet`."""

from higgsjet.cli import main

if __name__ == "__main__":
    main()
