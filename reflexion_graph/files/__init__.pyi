from .tasks import read_task as read_task
