"""Calendar months, in UTC."""

from __future__ import annotations

import calendar
import time
from dataclasses import dataclass

_MONTHS_OFFERED = 13


@dataclass(frozen=True)
class Month:
    """``number`` counts from January of the year 0."""

    number: int

    @classmethod
    def offered(cls) -> dict[str, Month]:
        """By name, the present one first."""
        now = time.gmtime()
        months = (cls(12 * now.tm_year + now.tm_mon - 1 - back) for back in range(_MONTHS_OFFERED))
        return {month.name: month for month in months}

    @property
    def _year_and_month(self) -> tuple[int, int]:
        return self.number // 12, self.number % 12 + 1

    @property
    def name(self) -> str:
        return "{}-{:02}".format(*self._year_and_month)

    @property
    def start(self) -> float:
        return calendar.timegm((*self._year_and_month, 1, 0, 0, 0))

    @property
    def following(self) -> Month:
        return Month(self.number + 1)

    @property
    def days(self) -> list[str]:
        return [f"{self.name}-{day:02}" for day in range(1, calendar.monthrange(*self._year_and_month)[1] + 1)]
