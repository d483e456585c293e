"""An agent that needs only busybox. A prompt is a command, and its answer is what that prints."""

AGENT = r"""
said=${DATA:-/dev/shm}/said.$$ DATA=${DATA:-/data}
say() { echo "{\"jsonrpc\":\"2.0\",$1}"; }
while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id": *\("[^"]*"\|[0-9]*\).*/\1/p') result={}
    case $line in
    *'"initialize"'*)
        result='{"protocolVersion":1,"agentCapabilities":{"sessionCapabilities":{"resume":{}}}}';;
    *session/new*) result='{"sessionId":"s"}';;
    *session/prompt*)
        eval "$(echo "$line" | grep -o '"text": *"[^"]*' | head -n 1 | cut -d'"' -f4)" >"$said"
        content="{\"type\":\"text\",\"text\":\"$(xargs <"$said")\"}"
        chunk="{\"sessionUpdate\":\"agent_message_chunk\",\"content\":$content}"
        say "\"method\":\"session/update\",\"params\":{\"sessionId\":\"s\",\"update\":$chunk}"
        result='{"stopReason":"end_turn"}';;
    esac
    say "\"id\":$id,\"result\":$result"
done
echo gently >>"$DATA/ended"
"""
