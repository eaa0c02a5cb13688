"""Runs rounds with nobody there: budget, retries, alerts, upkeep, and Prefect's processes."""
