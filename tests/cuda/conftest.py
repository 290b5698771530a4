import gc

import pytest

from axiscope.system.parent import process_is_spent
from cuda.stand_in import install


@pytest.fixture
def stand_in(monkeypatch):
    """Installs a stand-in for the driver, of any description, and checks afterwards that it was used properly."""
    drivers = []
    yield lambda **description: drivers.append(install(monkeypatch, **description)) or drivers[-1]
    process_is_spent.clear()
    for driver in drivers:
        if any(context.objects for context in driver.contexts):
            gc.collect()
        driver.assert_clean()
