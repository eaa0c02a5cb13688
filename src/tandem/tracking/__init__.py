"""Shows finished rounds to people: in MLflow, and as reports. Git and DVC stay the truth."""
