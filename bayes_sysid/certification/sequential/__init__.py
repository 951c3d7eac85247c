"""The sequential certificate, which assumes nothing about the data (docs/theory/sequential.md)."""
