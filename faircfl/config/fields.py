"""These types constrain the numeric options of methods, selectors, models and data sets."""

from typing import Annotated

from pydantic import Field

Count = Annotated[int, Field(ge=1)]  # 1, 2, 3, ...
Whole = Annotated[int, Field(ge=0)]  # 0, 1, 2, ...
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]  # finite, and above 0
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]  # finite, and 0 or more
Share = Annotated[float, Field(ge=0, le=1)]  # from 0 to 1
Fraction = Annotated[float, Field(ge=0, lt=1)]  # from 0 to under 1
Epsilon = Annotated[float, Field(ge=0.01, le=1000, allow_inf_nan=False)]
