"""Several nodes as one fleet. A single node loads none of this."""
