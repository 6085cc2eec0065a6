"""From records to what is left of them once a healthy record is taken away, and whether that is damage."""
