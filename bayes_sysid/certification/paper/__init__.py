"""The bounds of arXiv:2609.08740 as functions of numbers. docs/theory/mixing.md gives each formula."""
