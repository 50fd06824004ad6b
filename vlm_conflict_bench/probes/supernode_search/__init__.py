"""The `supernodes` probe: transcoders, the features that they find in Stroop trials, and their ablation."""
