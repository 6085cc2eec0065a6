"""The recipe of Postorino et al. (2023), as published."""
