import json
from types import SimpleNamespace

from nvflare.fuel.hci.conn import Connection
from nvflare.private.fed.server.server_cmd_modules import ServerCommandModules

from fedward.flare.server_queries import answer_at_server, query_server


def test_an_answer_travels_from_the_server_to_the_admin_session(engine, monkeypatch):
    monkeypatch.setattr(ServerCommandModules, "cmd_modules", [])
    answer_at_server("topic", lambda: {"full": True})

    def do_command(name):
        connection = Connection(engine)
        for spec in ServerCommandModules.cmd_modules[0].get_spec().cmd_specs:
            spec.handler_func(connection, [name]) if spec.name == name else connection.append_error("unknown")
        return json.loads(connection.close())

    session = SimpleNamespace(do_command=do_command)
    assert (query_server(session, "topic"), query_server(session, "other")) == ({"full": True}, {})
