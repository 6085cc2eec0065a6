"""From residuals to labels, with intervals and a map."""
