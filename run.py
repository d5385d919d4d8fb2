"""`python run.py ...` is `recloser ...`, from a checkout."""

from recloser.supervision.cli import main

if __name__ == "__main__":
    main()
