"""`python -m ordain`."""

from ordain.cli.app import main

if __name__ == "__main__":
    main()
