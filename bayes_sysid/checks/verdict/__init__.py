"""One verdict on a posterior, with its reasons (docs/checking.md)."""
