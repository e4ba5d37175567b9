#!/usr/bin/env python3
"""Run Roadie from a checkout: `python roadie.py help`."""

from roadie.cli import main

main()
