"""The tables that every source becomes, and how they are built, joined and cached."""
