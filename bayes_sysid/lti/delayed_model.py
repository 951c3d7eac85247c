"""The earlier place of a constant that another folder still imports."""

from .delays import SHORT_LINE as SHORT_LINE
