"""Stage 5: decide what the model is told: a note after the old head, or a new head."""
