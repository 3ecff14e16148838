import unittest

from inventory import Inventory


class InventoryTest(unittest.TestCase):
    def test_starts_empty(self):
        self.assertEqual(Inventory().total(), 0)

    def test_deliveries_add_up(self):
        shop = Inventory()
        shop.add("bolt", 3)
        shop.add("nut", 1)
        shop.add("bolt", 2)
        self.assertEqual(shop.stock, {"bolt": 5, "nut": 1})
