"""Why items regressed: what their inputs, labels, outputs and errors have in common.

`search.find_explanation` is the entry point. docs/methods/explanations.md describes the method.
"""
