"""An image against a text, one of which is degraded: charts and arithmetic. Start with `trials`."""
