from django.db import models


class Order(models.Model):
    status = models.TextField(default="new")
