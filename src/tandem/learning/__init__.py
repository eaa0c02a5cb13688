"""Pure losses and estimators over tensors, shared by all recipes."""
