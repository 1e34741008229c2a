"""Shields behind the interfaces of other libraries."""
