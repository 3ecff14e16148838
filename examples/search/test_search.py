import unittest

from search import binary_search


class SearchTest(unittest.TestCase):
    def test_finds_the_middle(self):
        self.assertEqual(binary_search([1, 3, 5], 3), 1)

    def test_finds_the_last(self):
        self.assertEqual(binary_search([1, 3, 5], 5), 2)

    def test_reports_a_missing_item(self):
        self.assertEqual(binary_search([1, 3, 5], 4), -1)
