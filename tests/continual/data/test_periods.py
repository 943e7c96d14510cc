"""Periods follow the calendar, and dates are read as people write them."""

import datetime

import numpy as np
import pytest

from continual.data.dates import parse_dates, shown_order
from continual.data.periods import calendar_order, calendar_periods
from faircfl.core.errors import UserError


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-13",
        "2024/3/13",
        "13.3.24",
        "13/03/2024",
        "13th March 2024",
        "13-Mar-24",
        "Wed, March 13, 2024",
        "20240313",
    ],
)
def test_one_day_in_many_spellings(text):
    assert parse_dates([text], "day_first").tolist() == [datetime.datetime(2024, 3, 13)]


def test_a_time_counts_as_the_clock_showed_it():
    texts = ["2024-03-13T23:30:00+05:00", "2024-03-13 23:30Z", "3/13/2024 11:30 PM"]
    texts += ["2024-03-13 23:30 UTC+01:00", "2024-03-13 23:30 GMT+2"]
    assert set(parse_dates(texts, "month_first").tolist()) == {
        datetime.datetime(2024, 3, 13, 23, 30)
    }


@pytest.mark.parametrize("text", ["13/1/2024", "2024-13-01", "2023-02-30", "soon", "12", "may"])
def test_what_is_no_date_in_the_stated_order_is_never_swapped_or_guessed(text):
    assert np.isnat(parse_dates([text], "month_first")).all()


def test_a_day_over_twelve_shows_the_order():
    orders = [shown_order(["1/2/2024", last]) for last in ("13/2/2024", "2/13/2024", "2024-02-13")]
    assert orders == ["day_first", "month_first", None]


@pytest.mark.parametrize(
    "names",
    [
        "Jan Feb Mar Apr",
        "october november december",
        "Nov-23 Dec-23 Jan-24",
        "12/2023 01/2024 02/2024",
        "Q4_2023 Q1_2024 2024-Q2",
        "11/1/2023 12/1/2023 1/1/2024",
        "30.11.2023 01.12.2023 02.01.2024",
        "visits_dec_2023 visits_jan_2024 visits_jan_2024_late",
        "ward-28-12-2023 ward-04-01-2024",
        "week9 week10 week11",
        "week_51_2023 week_52_2023 week_1_2024",
        "nov23 dec23 jan24 feb24",
        "Q3-23 Q4-23 Q1-24",
        "jan_23 feb_23 mar_23",
        "1977-82 1998-99 2001-02",
    ],
)
def test_names_are_put_in_the_calendars_order(names):
    ordered = names.split()
    for given in (tuple(sorted(ordered)), tuple(reversed(ordered))):
        assert [given[at] for at in calendar_order(given, "here", None)] == ordered


def test_two_spellings_of_a_day_are_one_period():
    names = ["2023-02-01 00:00:00", "2023-01-01", "2023-02-01", "1 Feb 2023"]
    periods, of_name = calendar_periods(names, "here", None)
    assert (len(periods), of_name) == (2, [1, 0, 1, 1])


@pytest.mark.parametrize(
    ("length", "periods"),
    [
        ("week", ("2023-12-25", "2024-01-01", "2024-04-01")),
        ("month", ("2023-12", "2024-01", "2024-04")),
        ("quarter", ("2023Q4", "2024Q1", "2024Q2")),
        ("year", ("2023", "2024")),
    ],
)
def test_dates_are_gathered_into_longer_periods(length, periods):
    names = ["2023-12-31", "2024-01-01", "2024-01-07 23:00", "2024-04-02"]
    assert calendar_periods(names, "here", None, length)[0] == periods


@pytest.mark.parametrize(
    ("names", "length", "cause"),
    [
        ("1/2/2024 2/1/2024", None, "either of two dates. Set data.dates"),
        ("1/2/2024 1/3/2024", "month", "either of two dates"),
        ("jan_23 feb_23 jan_24", None, "depends on their years"),
        ("11/23 12/23 01/24", None, "depends on their years"),
        ("Nov Dec Jan", None, "depends on their years"),
        ("Apr Feb Jan rest", None, "most periods are dates, but not rest"),
        ("2024-01-01 later", "month", "'later' is none"),
    ],
)
def test_an_order_that_would_be_a_guess_is_refused(names, length, cause):
    with pytest.raises(UserError, match=cause):
        calendar_periods(names.split(), "here", None, length)


def test_the_user_settles_an_ambiguous_order():
    names = ["1/2/2024", "2/1/2024"]
    assert calendar_periods(names, "here", "day_first")[1] == [1, 0]
    assert calendar_periods(names, "here", "month_first")[1] == [0, 1]


def test_a_year_of_two_digits_has_one_century_however_the_month_is_written():
    dates = parse_dates(["25/3/72", "25-Mar-72", "25 March 72 00:00"], "day_first")
    assert set(dates.tolist()) == {datetime.datetime(1972, 3, 25)}
