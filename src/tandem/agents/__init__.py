"""Episodes of several turns, in which a language model calls the user's tools."""
