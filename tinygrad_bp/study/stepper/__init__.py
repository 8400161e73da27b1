"""The page that steps through a graph: one file, with everything in it.

page.py      the steps, and the page put together
recipes.py   how one element of a result is computed, in terms that the page can follow
deriving.py  the recipe of each step, from the operation's declaration
arrays.py    the numbers, within the page's limit
page.html    the layout and the legend
elements.js  follows a recipe for the element that was picked
grids.js     an array as a grid or a heat map
steps.js     finding one's way
"""
