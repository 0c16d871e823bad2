"""One attempt, wherever it is made: how it is prepared, and how its calls are answered."""
