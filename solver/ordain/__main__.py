"""`python -m ordain`."""

from ordain.cli.supervisor import main

if __name__ == "__main__":
    main()
