"""What the service records about itself."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from stackqual.store.tables.base import Base


class PulseRow(Base):
    """When something that must keep happening last did."""

    __tablename__ = "pulses"

    name: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[datetime]
    version: Mapped[str]
