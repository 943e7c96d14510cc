"""This module divides a task's budget among the parts of its release. The shares add up to 1."""

# The first step, at the roll call.
COUNTS = 0.15  # the number of rows of each label

# The second step, in this order.
FIRST_LENGTH = 0.02  # the rows' typical distance from the public centre
ROUGH_TOTALS = 0.20  # each label's total, which gives it a centre of its own
SECOND_LENGTH = 0.03  # the rows' typical distance from those centres
TOTALS = 0.35  # each label's total about its centre
PRODUCTS = 0.25  # the products of the rows about their centres
