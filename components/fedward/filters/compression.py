"""The outbound compression filter."""

from nvflare.apis.filter import Filter
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable

from fedward.messages import DESK_KEY, MESSAGE_KEY


class CompressionFilter(Filter):
    """Encodes an update with the study's uplink codec. FLARE runs a site's own filters before it."""

    def process(self, shareable: Shareable, fl_ctx: FLContext) -> Shareable:
        return Shareable({MESSAGE_KEY: fl_ctx.get_prop(DESK_KEY).compress(shareable[MESSAGE_KEY])})
