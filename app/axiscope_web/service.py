"""What one server's requests share: its settings, store and workers."""

from flask import current_app

from axiscope.system.storage import data_directory
from axiscope_web.settings import Settings
from axiscope_web.storage.store import Database
from axiscope_web.workers.jobs import JobQueue
from axiscope_web.workers.listings import Listings
from axiscope_web.workers.planners import Planners


class Service:
    """It holds no thread, process or connection until it is started or used, so gunicorn may fork it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Database(data_directory())
        self.planners = Planners(settings)
        self.jobs = JobQueue(self.store, settings)
        self.listings = Listings(settings)

    def start(self) -> None:
        """Call this in the process that will serve, before it has a second thread: in gunicorn's `post_worker_init`.

        It forks the planners. Without it, the first plan waits a second for one to be spawned.
        """
        self.planners.start()

    def close(self) -> None:
        """Stop the workers."""
        self.jobs.close()
        self.listings.close()
        self.planners.close()


def current_service() -> Service:
    service: Service = current_app.extensions["axiscope"]
    return service
