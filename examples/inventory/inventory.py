"""Stock keeping for a small shop."""


class Inventory:
    """How many of each item are in stock."""

    def __init__(self) -> None:
        self.stock: dict[str, int] = {}

    def add(self, item: str, count: int) -> None:
        """Add `count` more of `item` to the stock."""
        self.stock[item] += count

    def total(self) -> int:
        """Return the number of things in stock."""
        return sum(self.stock.values())
