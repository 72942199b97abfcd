"""An update on its way out of a site: noise, then payment, then compression and masks."""

from dataclasses import dataclass, field

from fedward.causes import Cause
from fedward.messages import Trained
from fedward.site.policy import RefusalError
from fedward.site.protection import Protection
from fedward.site.uplink import Uplink
from fedward.strategies.method import Saved


@dataclass
class Outbound:
    reply: Trained
    uplink: Uplink
    owed: Protection | None
    """Until the update has been noised and paid for."""
    memories: dict[str, Saved] = field(default_factory=dict)
    """What the site keeps of the round. Training that was never paid for must leave no trace."""
    noised: bool = False

    def protect(self) -> None:
        if self.owed:
            reply = self.reply if self.noised else self.owed.noised(self.reply, self.uplink.layout.shapes)
            self.reply, self.owed = self.owed.pay_for(self.uplink.task, reply), None

    def release(self) -> Trained:
        if self.owed:
            raise RefusalError(Cause.UNPROTECTED, "The job has no PrivacyFilter before its CompressionFilter.")
        for name, (arrays, notes) in self.memories.items():
            self.uplink.state.propose(self.uplink.task.ticket, name, arrays, notes)
        return self.uplink.compress(self.reply)
