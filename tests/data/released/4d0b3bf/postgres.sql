SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE FUNCTION public.workspaces_added() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO '$user', 'public'
    AS $$
        DECLARE change tallies; --
        BEGIN
            
        FOR change IN
            SELECT state, COALESCE(reason, '') AS reason, COALESCE(attention, '') AS attention,
                ended_at IS NOT NULL AS ended, SUM(sign) AS count,
                SUM(sign * slept_for) AS slept_for, SUM(sign * state_since) AS state_since
            FROM (SELECT state, reason, attention, ended_at, slept_for, state_since, +1 AS sign FROM added) AS changed GROUP BY 1, 2, 3, 4
        LOOP
            CONTINUE WHEN (change.count, change.slept_for, change.state_since) = (0, 0, 0); --
            UPDATE tallies SET count = count + change.count, slept_for = slept_for + change.slept_for,
                state_since = state_since + change.state_since
            WHERE ctid = (
                SELECT ctid FROM tallies
                WHERE (state, reason, attention, ended)
                    = (change.state, change.reason, change.attention, change.ended)
                LIMIT 1 FOR UPDATE SKIP LOCKED); --
            IF NOT FOUND THEN
                INSERT INTO tallies SELECT change.*; --
            END IF; --
        END LOOP; --
     INSERT INTO listing SELECT id, state, reason, attention, ended_at IS NOT NULL AS ended, terms FROM added; --
            RETURN NULL; --
        END $$;
CREATE FUNCTION public.workspaces_changed() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO '$user', 'public'
    AS $$
        DECLARE change tallies; --
        BEGIN
            
        FOR change IN
            SELECT state, COALESCE(reason, '') AS reason, COALESCE(attention, '') AS attention,
                ended_at IS NOT NULL AS ended, SUM(sign) AS count,
                SUM(sign * slept_for) AS slept_for, SUM(sign * state_since) AS state_since
            FROM (SELECT state, reason, attention, ended_at, slept_for, state_since, -1 AS sign FROM removed UNION ALL SELECT state, reason, attention, ended_at, slept_for, state_since, +1 AS sign FROM added) AS changed GROUP BY 1, 2, 3, 4
        LOOP
            CONTINUE WHEN (change.count, change.slept_for, change.state_since) = (0, 0, 0); --
            UPDATE tallies SET count = count + change.count, slept_for = slept_for + change.slept_for,
                state_since = state_since + change.state_since
            WHERE ctid = (
                SELECT ctid FROM tallies
                WHERE (state, reason, attention, ended)
                    = (change.state, change.reason, change.attention, change.ended)
                LIMIT 1 FOR UPDATE SKIP LOCKED); --
            IF NOT FOUND THEN
                INSERT INTO tallies SELECT change.*; --
            END IF; --
        END LOOP; --
    
        UPDATE listing SET state = fresh.state, reason = fresh.reason, attention = fresh.attention,
            ended = fresh.ended, terms = COALESCE(fresh.terms, listing.terms)
        FROM (SELECT id, state, reason, attention, ended_at IS NOT NULL AS ended, terms FROM added EXCEPT SELECT id, state, reason, attention, ended_at IS NOT NULL AS ended, terms FROM removed) AS fresh
        WHERE listing.id = fresh.id; --
            RETURN NULL; --
        END $$;
CREATE FUNCTION public.workspaces_removed() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO '$user', 'public'
    AS $$
        DECLARE change tallies; --
        BEGIN
            
        FOR change IN
            SELECT state, COALESCE(reason, '') AS reason, COALESCE(attention, '') AS attention,
                ended_at IS NOT NULL AS ended, SUM(sign) AS count,
                SUM(sign * slept_for) AS slept_for, SUM(sign * state_since) AS state_since
            FROM (SELECT state, reason, attention, ended_at, slept_for, state_since, -1 AS sign FROM removed) AS changed GROUP BY 1, 2, 3, 4
        LOOP
            CONTINUE WHEN (change.count, change.slept_for, change.state_since) = (0, 0, 0); --
            UPDATE tallies SET count = count + change.count, slept_for = slept_for + change.slept_for,
                state_since = state_since + change.state_since
            WHERE ctid = (
                SELECT ctid FROM tallies
                WHERE (state, reason, attention, ended)
                    = (change.state, change.reason, change.attention, change.ended)
                LIMIT 1 FOR UPDATE SKIP LOCKED); --
            IF NOT FOUND THEN
                INSERT INTO tallies SELECT change.*; --
            END IF; --
        END LOOP; --
     DELETE FROM listing WHERE id IN (SELECT id FROM removed); --
            RETURN NULL; --
        END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.additions (
    number bigint NOT NULL
);
CREATE TABLE public.listing (
    id text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    reason text COLLATE pg_catalog."C",
    attention text COLLATE pg_catalog."C",
    ended boolean NOT NULL,
    terms text COLLATE pg_catalog."C"
)
WITH (fillfactor='90');
CREATE TABLE public.migrations (
    number bigint NOT NULL
);
CREATE TABLE public.runs (
    id text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    workspace_id text COLLATE pg_catalog."C",
    archived bigint NOT NULL,
    at bigint NOT NULL,
    archived_at bigint,
    expires_at bigint,
    body text NOT NULL
);
CREATE TABLE public.snapshots (
    id text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    released_at bigint,
    archived_at bigint,
    body text NOT NULL
);
CREATE TABLE public.switches (
    id text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.tallies (
    state text NOT NULL,
    reason text NOT NULL,
    attention text NOT NULL,
    ended boolean NOT NULL,
    count bigint NOT NULL,
    slept_for numeric NOT NULL,
    state_since numeric NOT NULL
);
CREATE TABLE public.tasks (
    id text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    active_under text COLLATE pg_catalog."C",
    released_at bigint,
    body text NOT NULL
);
CREATE TABLE public.version_floor (
    version bigint NOT NULL
);
CREATE TABLE public.waits (
    id text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    open_in text COLLATE pg_catalog."C",
    released_at bigint,
    body text NOT NULL
);
CREATE TABLE public.workspaces (
    id text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    owner text NOT NULL COLLATE pg_catalog."C",
    runtime text NOT NULL COLLATE pg_catalog."C",
    sleep_at bigint,
    tend_at bigint,
    ended_at bigint,
    state text NOT NULL COLLATE pg_catalog."C",
    reason text COLLATE pg_catalog."C",
    attention text COLLATE pg_catalog."C",
    state_since bigint NOT NULL,
    slept_for bigint NOT NULL,
    body text NOT NULL,
    terms text
);
INSERT INTO public.additions VALUES (2);
INSERT INTO public.listing VALUES ('failing', 'awake', 'idle_interval_pending', 'sleep_failing', false, 'failing
zoë failing
ticket=pay-4711
');
INSERT INTO public.listing VALUES ('working', 'awake', 'runtime_work_lease_active', NULL, false, 'working
zoë working
ticket=pay-4711
');
INSERT INTO public.listing VALUES ('observed', 'awake', 'idle', NULL, false, 'observed
zoë observed
ticket=pay-4711
');
INSERT INTO public.listing VALUES ('asleep', 'asleep', NULL, NULL, false, 'asleep
zoë asleep
ticket=pay-4711
');
INSERT INTO public.listing VALUES ('woken', 'awake', 'idle_interval_pending', NULL, false, 'woken
zoë woken
ticket=pay-4711
');
INSERT INTO public.listing VALUES ('frozen', 'asleep', NULL, NULL, false, 'frozen
');
INSERT INTO public.listing VALUES ('no-swap', 'asleep', NULL, NULL, false, 'no-swap
');
INSERT INTO public.listing VALUES ('timer', 'asleep', NULL, NULL, false, 'timer
');
INSERT INTO public.listing VALUES ('attached', 'awake', 'prompt_turn_active', NULL, false, 'attached
');
INSERT INTO public.migrations VALUES (1);
INSERT INTO public.runs VALUES ('1a3185c50000000e1ab24404', 3, 'failing', 0, 1800000000000, NULL, NULL, '{"id":"1a3185c50000000e1ab24404","kind":"sleep","trigger":"requested","workspaceId":"failing","policyDigest":"c3d054b4818b2570c075","createdAt":1800000000000,"phase":"failed","admittedAt":1800000000000,"endedAt":1800000000000,"fence":2,"reason":null,"receipts":[{"action":"before_sleep","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":4,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"snapshot","status":"failed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a3185c50000000e1ab24404","waitId":null,"category":"runtime_error","choice":null}],"checkpoint":"before_sleep","failure":{"category":"runtime_error","phase":"started","action":"snapshot","checkpoint":"before_sleep"},"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":2,"depth":null}');
INSERT INTO public.runs VALUES ('1a3185c50000000f4b368a96', 2, 'working', 0, 1800000000000, NULL, NULL, '{"id":"1a3185c50000000f4b368a96","kind":"sleep","trigger":"requested","workspaceId":"working","policyDigest":"c3d054b4818b2570c075","createdAt":1800000000000,"phase":"aborted","admittedAt":1800000000000,"endedAt":1800000000000,"fence":6,"reason":"runtime_work_lease_active","receipts":[{"action":"before_sleep","status":"abandoned","begunAt":1800000000000,"endedAt":1800000000000,"verdict":{"idle":false,"conclusive":true,"reason":"runtime_work_lease_active","retryAt":1800028800000,"blockers":[{"reason":"runtime_work_lease_active","source":"hold","since":1800000000000,"until":1800028800000,"bound":"until","limit":1800028800000,"endVisible":true,"id":null,"session":null,"count":1,"program":null},{"reason":"runtime_work_lease_active","source":"build","since":1800000000000,"until":1800000300000,"bound":"expiry","limit":1800001800000,"endVisible":true,"id":null,"session":null,"count":1,"program":null},{"reason":"child_work_active","source":"child_task","since":1800000000000,"until":null,"bound":null,"limit":null,"endVisible":true,"id":null,"session":null,"count":1,"program":null},{"reason":"child_work_active","source":"wait","since":1800000000000,"until":1800086400000,"bound":null,"limit":null,"endVisible":true,"id":null,"session":null,"count":1,"program":null},{"reason":"prompt_turn_active","source":"prompt","since":1800000000000,"until":1800007200000,"bound":null,"limit":null,"endVisible":true,"id":null,"session":null,"count":1,"program":null}],"lapsed":[]},"evidenceVersion":8,"snapshotId":null,"waitId":null,"category":null,"choice":null}],"checkpoint":null,"failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":1,"depth":null}');
INSERT INTO public.runs VALUES ('1a318933e8000019842f3e8d', 5, 'frozen', 0, 1800003600000, NULL, NULL, '{"id":"1a318933e8000019842f3e8d","kind":"sleep","trigger":"requested","workspaceId":"frozen","policyDigest":"1ccb31916103657f074e","createdAt":1800003600000,"phase":"completed","admittedAt":1800003600000,"endedAt":1800003600000,"fence":9,"reason":"idle","receipts":[{"action":"before_sleep","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"after_snapshot","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"at_stop","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"freeze","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":{"depth":"frozen","ground":"known_loss","losses":["permission","process"]}}],"checkpoint":"freeze","failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":4,"depth":"frozen"}');
INSERT INTO public.runs VALUES ('1a318933e800001a0bc1fd22', 5, 'no-swap', 0, 1800003600000, NULL, NULL, '{"id":"1a318933e800001a0bc1fd22","kind":"sleep","trigger":"requested","workspaceId":"no-swap","policyDigest":"1ccb31916103657f074e","createdAt":1800003600000,"phase":"completed","admittedAt":1800003600000,"endedAt":1800003600000,"fence":9,"reason":"idle","receipts":[{"action":"before_sleep","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"snapshot","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a318933e800001a0bc1fd22","waitId":null,"category":null,"choice":null},{"action":"after_snapshot","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"verify","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a318933e800001a0bc1fd22","waitId":null,"category":null,"choice":null},{"action":"at_stop","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"stop","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":"1a318933e800001a0bc1fd22","waitId":null,"category":null,"choice":{"depth":"stopped","ground":"no_swap","losses":["permission","process"]}}],"checkpoint":"stop","failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":4,"depth":"stopped"}');
INSERT INTO public.runs VALUES ('1a318933e80000134b298461', 3, NULL, 0, 1800003600000, NULL, NULL, '{"id":"1a318933e80000134b298461","kind":"sweep","trigger":"due","workspaceId":null,"policyDigest":"1ccb31916103657f074e","createdAt":1800003600000,"phase":"completed","admittedAt":1800003600000,"endedAt":1800003600000,"fence":null,"reason":null,"receipts":[],"checkpoint":null,"failure":null,"lapsed":[],"continues":null,"queue":["asleep","observed","woken"],"deferred":[{"workspaceId":"observed","evidenceVersion":4,"reason":"idle","retryAt":null}],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":2,"depth":null}');
INSERT INTO public.runs VALUES ('1a3185c500000012189bb51f', 3, 'woken', 0, 1800000000000, NULL, NULL, '{"id":"1a3185c500000012189bb51f","kind":"wake","trigger":"requested","workspaceId":"woken","policyDigest":"c3d054b4818b2570c075","createdAt":1800000000000,"phase":"completed","admittedAt":1800000000000,"endedAt":1800000000000,"fence":8,"reason":null,"receipts":[{"action":"wake","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a3185c50000001128dae3d5","waitId":null,"category":null,"choice":null}],"checkpoint":"wake","failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":2,"depth":null}');
INSERT INTO public.runs VALUES ('1a3185c5000000105b480608', 6, 'deleted', 1, 1800000000000, 1800000000000, NULL, '{"id":"1a3185c5000000105b480608","kind":"sleep","trigger":"requested","workspaceId":"deleted","policyDigest":"c3d054b4818b2570c075","createdAt":1800000000000,"phase":"completed","admittedAt":1800000000000,"endedAt":1800000000000,"fence":2,"reason":"idle","receipts":[{"action":"before_sleep","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":4,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"snapshot","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a3185c5000000105b480608","waitId":null,"category":null,"choice":null},{"action":"after_snapshot","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":4,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"verify","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a3185c5000000105b480608","waitId":null,"category":null,"choice":null},{"action":"at_stop","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":4,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"stop","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":4,"snapshotId":"1a3185c5000000105b480608","waitId":null,"category":null,"choice":{"depth":"stopped","ground":"no_known_loss","losses":[]}}],"checkpoint":"stop","failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":1800000000000,"workspaceName":"Zoë deleted","version":5,"depth":"stopped"}');
INSERT INTO public.runs VALUES ('1a3185c50000001128dae3d5', 5, 'woken', 0, 1800000000000, NULL, NULL, '{"id":"1a3185c50000001128dae3d5","kind":"sleep","trigger":"requested","workspaceId":"woken","policyDigest":"c3d054b4818b2570c075","createdAt":1800000000000,"phase":"completed","admittedAt":1800000000000,"endedAt":1800000000000,"fence":2,"reason":"idle","receipts":[{"action":"before_sleep","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":4,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"snapshot","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a3185c50000001128dae3d5","waitId":null,"category":null,"choice":null},{"action":"after_snapshot","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":4,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"verify","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a3185c50000001128dae3d5","waitId":null,"category":null,"choice":null},{"action":"at_stop","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":4,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"stop","status":"committed","begunAt":1800000000000,"endedAt":1800000000000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":4,"snapshotId":"1a3185c50000001128dae3d5","waitId":null,"category":null,"choice":{"depth":"stopped","ground":"no_known_loss","losses":[]}}],"checkpoint":"stop","failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":4,"depth":"stopped"}');
INSERT INTO public.runs VALUES ('1a318933e800001b6b9ee4c8', 5, 'timer', 0, 1800003600000, NULL, NULL, '{"id":"1a318933e800001b6b9ee4c8","kind":"sleep","trigger":"requested","workspaceId":"timer","policyDigest":"1ccb31916103657f074e","createdAt":1800003600000,"phase":"completed","admittedAt":1800003600000,"endedAt":1800003600000,"fence":9,"reason":"idle","receipts":[{"action":"before_sleep","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"after_snapshot","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"at_stop","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"freeze","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":1,"snapshotId":null,"waitId":null,"category":null,"choice":{"depth":"frozen","ground":"known_loss","losses":["timer","permission","process"]}}],"checkpoint":"freeze","failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":4,"depth":"frozen"}');
INSERT INTO public.runs VALUES ('1a318933e800001642d37239', 1, 'observed', 0, 1800003600000, NULL, NULL, '{"id":"1a318933e800001642d37239","kind":"observed_sleep","trigger":"due","workspaceId":"observed","policyDigest":"8acd4468207d8d883ac7","createdAt":1800003600000,"phase":"completed","admittedAt":1800003600000,"endedAt":1800003600000,"fence":null,"reason":"idle","receipts":[{"action":"before_sleep","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":4,"snapshotId":null,"waitId":null,"category":null,"choice":null}],"checkpoint":"before_sleep","failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":0,"depth":null}');
INSERT INTO public.runs VALUES ('1a318933e80000154aad7bb7', 5, 'woken', 0, 1800003600000, NULL, NULL, '{"id":"1a318933e80000154aad7bb7","kind":"sleep","trigger":"due","workspaceId":"woken","policyDigest":"c3d054b4818b2570c075","createdAt":1800003600000,"phase":"completed","admittedAt":1800003600000,"endedAt":1800003600000,"fence":10,"reason":"idle","receipts":[{"action":"before_sleep","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":6,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"snapshot","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a318933e80000154aad7bb7","waitId":null,"category":null,"choice":null},{"action":"after_snapshot","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":6,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"verify","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a318933e80000154aad7bb7","waitId":null,"category":null,"choice":null},{"action":"at_stop","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":6,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"stop","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[]},"evidenceVersion":6,"snapshotId":"1a318933e80000154aad7bb7","waitId":null,"category":null,"choice":{"depth":"stopped","ground":"no_known_loss","losses":[]}}],"checkpoint":"stop","failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":4,"depth":"stopped"}');
INSERT INTO public.runs VALUES ('1a318933e8000014fa4065fd', 5, 'asleep', 0, 1800003600000, NULL, NULL, '{"id":"1a318933e8000014fa4065fd","kind":"sleep","trigger":"due","workspaceId":"asleep","policyDigest":"c3d054b4818b2570c075","createdAt":1800003600000,"phase":"completed","admittedAt":1800003600000,"endedAt":1800003600000,"fence":3,"reason":"idle","receipts":[{"action":"before_sleep","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[{"source":"acp_tool_call","openedAt":1800000000000,"lapsedAt":1800000300000,"bound":"expiry","program":null}]},"evidenceVersion":5,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"snapshot","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a318933e8000014fa4065fd","waitId":null,"category":null,"choice":null},{"action":"after_snapshot","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[{"source":"acp_tool_call","openedAt":1800000000000,"lapsedAt":1800000300000,"bound":"expiry","program":null}]},"evidenceVersion":5,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"verify","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a318933e8000014fa4065fd","waitId":null,"category":null,"choice":null},{"action":"at_stop","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[{"source":"acp_tool_call","openedAt":1800000000000,"lapsedAt":1800000300000,"bound":"expiry","program":null}]},"evidenceVersion":5,"snapshotId":null,"waitId":null,"category":null,"choice":null},{"action":"stop","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":{"idle":true,"conclusive":true,"reason":"idle","retryAt":null,"blockers":[],"lapsed":[{"source":"acp_tool_call","openedAt":1800000000000,"lapsedAt":1800000300000,"bound":"expiry","program":null}]},"evidenceVersion":5,"snapshotId":"1a318933e8000014fa4065fd","waitId":null,"category":null,"choice":{"depth":"stopped","ground":"no_known_loss","losses":[]}}],"checkpoint":"stop","failure":null,"lapsed":[{"source":"acp_tool_call","openedAt":1800000000000,"lapsedAt":1800000300000,"bound":"expiry","program":null}],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":4,"depth":"stopped"}');
INSERT INTO public.runs VALUES ('1a318933e800001763b839fe', 3, 'woken', 0, 1800003600000, NULL, NULL, '{"id":"1a318933e800001763b839fe","kind":"wake","trigger":"requested","workspaceId":"woken","policyDigest":"c3d054b4818b2570c075","createdAt":1800003600000,"phase":"completed","admittedAt":1800003600000,"endedAt":1800003600000,"fence":16,"reason":null,"receipts":[{"action":"wake","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":null,"evidenceVersion":null,"snapshotId":"1a318933e80000154aad7bb7","waitId":null,"category":null,"choice":null}],"checkpoint":"wake","failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":2,"depth":null}');
INSERT INTO public.runs VALUES ('1a318933e80000187b3044c8', 1, 'woken', 0, 1800003600000, NULL, NULL, '{"id":"1a318933e80000187b3044c8","kind":"outside_start","trigger":"requested","workspaceId":"woken","policyDigest":"c3d054b4818b2570c075","createdAt":1800003600000,"phase":"completed","admittedAt":1800003600000,"endedAt":1800003600000,"fence":null,"reason":null,"receipts":[{"action":"record","status":"committed","begunAt":1800003600000,"endedAt":1800003600000,"verdict":null,"evidenceVersion":null,"snapshotId":null,"waitId":null,"category":null,"choice":null}],"checkpoint":"record","failure":null,"lapsed":[],"continues":null,"queue":null,"deferred":[],"handoff":[],"expiresAt":null,"archivedAt":null,"workspaceName":null,"version":0,"depth":null}');
INSERT INTO public.snapshots VALUES ('1a3185c50000000e1ab24404', 2, 1800000000000, NULL, '{"id":"1a3185c50000000e1ab24404","workspaceId":"failing","runtime":"default","labels":{"ticket":"PAY-4711"},"fence":2,"reference":null,"size":0,"releasedAt":1800000000000,"archivedAt":null,"version":1}');
INSERT INTO public.snapshots VALUES ('1a3185c5000000105b480608', 3, NULL, 1800000000000, '{"id":"1a3185c5000000105b480608","workspaceId":"deleted","runtime":"default","labels":{"ticket":"PAY-4711"},"fence":2,"reference":"1a3185c5000000105b480608","size":0,"releasedAt":null,"archivedAt":1800000000000,"version":2}');
INSERT INTO public.snapshots VALUES ('1a318933e8000014fa4065fd', 2, NULL, NULL, '{"id":"1a318933e8000014fa4065fd","workspaceId":"asleep","runtime":"default","labels":{"ticket":"PAY-4711"},"fence":3,"reference":"1a318933e8000014fa4065fd","size":0,"releasedAt":null,"archivedAt":null,"version":1}');
INSERT INTO public.snapshots VALUES ('1a318933e80000154aad7bb7', 2, NULL, NULL, '{"id":"1a318933e80000154aad7bb7","workspaceId":"woken","runtime":"default","labels":{"ticket":"PAY-4711"},"fence":10,"reference":"1a318933e80000154aad7bb7","size":0,"releasedAt":null,"archivedAt":null,"version":1}');
INSERT INTO public.snapshots VALUES ('1a3185c50000001128dae3d5', 3, 1800003600000, NULL, '{"id":"1a3185c50000001128dae3d5","workspaceId":"woken","runtime":"default","labels":{"ticket":"PAY-4711"},"fence":2,"reference":"1a3185c50000001128dae3d5","size":0,"releasedAt":1800003600000,"archivedAt":null,"version":2}');
INSERT INTO public.snapshots VALUES ('1a318933e800001a0bc1fd22', 2, NULL, NULL, '{"id":"1a318933e800001a0bc1fd22","workspaceId":"no-swap","runtime":"default","labels":{},"fence":9,"reference":"1a318933e800001a0bc1fd22","size":0,"releasedAt":null,"archivedAt":null,"version":1}');
INSERT INTO public.switches VALUES ('paused:service', 1, '{"id":"paused:service","on":true,"version":0}');
INSERT INTO public.tallies VALUES ('awake', 'idle_interval_pending', 'sleep_failing', false, 1, 0, 1800000000000);
INSERT INTO public.tallies VALUES ('preparing', 'runtime_work_lease_active', '', false, 0, 0, 0);
INSERT INTO public.tallies VALUES ('awake', 'runtime_work_lease_active', '', false, 1, 0, 1800000000000);
INSERT INTO public.tallies VALUES ('awake', 'idle', '', false, 1, 0, 1800000000000);
INSERT INTO public.tallies VALUES ('preparing', 'idle', '', false, 0, 0, 0);
INSERT INTO public.tallies VALUES ('waking', '', '', false, 0, 0, 0);
INSERT INTO public.tallies VALUES ('awake', 'idle_interval_pending', '', false, 1, 0, 1800003600000);
INSERT INTO public.tallies VALUES ('preparing', 'idle_interval_pending', '', false, 0, 0, 0);
INSERT INTO public.tallies VALUES ('stopping', '', '', false, 0, 0, 0);
INSERT INTO public.tallies VALUES ('asleep', '', '', false, 4, 0, 7200014400000);
INSERT INTO public.tallies VALUES ('awake', 'prompt_turn_unknown', '', false, 0, 0, 0);
INSERT INTO public.tallies VALUES ('awake', 'prompt_turn_active', '', false, 1, 0, 1800003600000);
INSERT INTO public.tasks VALUES ('asleep-task', 1, NULL, NULL, '{"id":"asleep-task","status":"draft","parentId":null,"createdAt":1800000000000,"endedAt":null,"workspaceId":"asleep","waitIds":[],"version":0}');
INSERT INTO public.tasks VALUES ('failing-task', 1, NULL, NULL, '{"id":"failing-task","status":"draft","parentId":null,"createdAt":1800000000000,"endedAt":null,"workspaceId":"failing","waitIds":[],"version":0}');
INSERT INTO public.tasks VALUES ('observed-task', 1, NULL, NULL, '{"id":"observed-task","status":"draft","parentId":null,"createdAt":1800000000000,"endedAt":null,"workspaceId":"observed","waitIds":[],"version":0}');
INSERT INTO public.tasks VALUES ('woken-task', 1, NULL, NULL, '{"id":"woken-task","status":"draft","parentId":null,"createdAt":1800000000000,"endedAt":null,"workspaceId":"woken","waitIds":[],"version":0}');
INSERT INTO public.tasks VALUES ('working-task', 3, NULL, NULL, '{"id":"working-task","status":"draft","parentId":null,"createdAt":1800000000000,"endedAt":null,"workspaceId":"working","waitIds":[],"version":2}');
INSERT INTO public.tasks VALUES ('done', 1, NULL, 1800000000000, '{"id":"done","status":"completed","parentId":"working-task","createdAt":1800000000000,"endedAt":1800000000000,"workspaceId":null,"waitIds":[],"version":0}');
INSERT INTO public.tasks VALUES ('child', 2, 'working-task', NULL, '{"id":"child","status":"in_progress","parentId":"working-task","createdAt":1800000000000,"endedAt":null,"workspaceId":null,"waitIds":["b595f486c9f3a5202623"],"version":1}');
INSERT INTO public.tasks VALUES ('deleted-task', 2, NULL, 1800000000000, '{"id":"deleted-task","status":"cancelled","parentId":null,"createdAt":1800000000000,"endedAt":1800000000000,"workspaceId":null,"waitIds":[],"version":1}');
INSERT INTO public.version_floor VALUES (7);
INSERT INTO public.waits VALUES ('b595f486c9f3a5202623', 1, 'working', NULL, '{"id":"b595f486c9f3a5202623","workspaceId":"working","sessionId":"s","key":"review","tasks":["child"],"condition":"all","createdAt":1800000000000,"deadline":1800086400000,"outcome":null,"ended":{},"resolvedAt":null,"releasedAt":null,"version":0}');
INSERT INTO public.workspaces VALUES ('observed', 3, 'service', 'default', NULL, NULL, NULL, 'awake', 'idle', NULL, 1800000000000, 0, '{"id":"observed","owner":"service","runtime":"default","createdAt":1800000000000,"stateSince":1800000000000,"state":"awake","name":"Zoë observed","labels":{"ticket":"PAY-4711"},"policy":{"observe":true,"maxAttempts":1},"tokenHash":null,"endedAt":null,"sessions":{"s":{"activity":"idle","activityAt":1800000000000,"workAt":1800000000000,"version":2,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":{"promptStartedAt":null,"progressAt":null,"workState":null,"epoch":1,"sequence":1,"workClock":0,"at":1800000000000,"retired":[]},"taskId":"observed-task","taskEndedAt":null,"cannotReopenAt":null}},"own":{"activity":null,"activityAt":null,"workAt":1800000000000,"version":2,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null},"cannotReopen":false,"evidenceVersion":4,"claim":null,"fence":0,"queued":null,"wakeOwed":false,"snapshotId":null,"snapshot":null,"sleepFailures":0,"wakeFailures":0,"sleepAfter":null,"wakeAfter":null,"deferral":null,"waitsAt":null,"keepaliveAt":null,"awakeSince":null,"sleeps":0,"sleptFor":0,"observed":{"sleeps":1,"unprompted":0,"sleptFor":0,"since":1800003600000},"reason":"idle","blockedSince":null,"attention":null,"sleepAt":null,"tendAt":null,"version":2,"fenceBase":0,"stopSentAt":null,"sleepCause":null,"wakeCause":null,"inspectable":false,"inspectAt":null,"seen":null,"reportingAsleep":false,"meter":null,"startedAt":null,"outlived":false,"detached":[],"attachable":false,"attachments":{},"writtenAt":1800003600000,"hasFreeze":true,"stakes":null,"choice":null,"thawedToStop":false,"alarms":{},"resident":null}', 'observed
zoë observed
ticket=pay-4711
');
INSERT INTO public.workspaces VALUES ('woken', 19, 'service', 'default', 1800004500000, NULL, NULL, 'awake', 'idle_interval_pending', NULL, 1800003600000, 0, '{"id":"woken","owner":"service","runtime":"default","createdAt":1800000000000,"stateSince":1800003600000,"state":"awake","name":"Zoë woken","labels":{"ticket":"PAY-4711"},"policy":{"observe":false,"maxAttempts":1},"tokenHash":null,"endedAt":null,"sessions":{"s":{"activity":"idle","activityAt":1800000000000,"workAt":1800000000000,"version":2,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":{"promptStartedAt":null,"progressAt":null,"workState":null,"epoch":1,"sequence":1,"workClock":-1,"at":null,"retired":[]},"taskId":"woken-task","taskEndedAt":null,"cannotReopenAt":null}},"own":{"activity":null,"activityAt":null,"workAt":1800003600000,"version":7,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null},"cannotReopen":false,"evidenceVersion":9,"claim":null,"fence":16,"queued":null,"wakeOwed":false,"snapshotId":"1a318933e80000154aad7bb7","snapshot":"1a318933e80000154aad7bb7","sleepFailures":0,"wakeFailures":0,"sleepAfter":null,"wakeAfter":null,"deferral":null,"waitsAt":null,"keepaliveAt":null,"awakeSince":1800000000000,"sleeps":2,"sleptFor":0,"observed":{"sleeps":0,"unprompted":0,"sleptFor":0,"since":null},"reason":"idle_interval_pending","blockedSince":null,"attention":null,"sleepAt":1800004500000,"tendAt":null,"version":18,"fenceBase":0,"stopSentAt":null,"sleepCause":null,"wakeCause":null,"inspectable":false,"inspectAt":null,"seen":null,"reportingAsleep":false,"meter":null,"startedAt":1800003600000,"outlived":false,"detached":[],"attachable":false,"attachments":{},"writtenAt":1800003600000,"hasFreeze":true,"stakes":null,"choice":null,"thawedToStop":false,"alarms":{},"resident":null}', 'woken
zoë woken
ticket=pay-4711
');
INSERT INTO public.workspaces VALUES ('asleep', 8, 'service', 'default', NULL, NULL, NULL, 'asleep', NULL, NULL, 1800003600000, 0, '{"id":"asleep","owner":"service","runtime":"default","createdAt":1800000000000,"stateSince":1800003600000,"state":"asleep","name":"Zoë asleep","labels":{"ticket":"PAY-4711"},"policy":{"observe":false,"maxAttempts":1},"tokenHash":null,"endedAt":null,"sessions":{"s":{"activity":"idle","activityAt":1800000000000,"workAt":1800000000000,"version":3,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[{"source":"acp_tool_call","since":1800000000000,"until":1800000300000}],"heard":{"promptStartedAt":null,"progressAt":null,"workState":null,"epoch":1,"sequence":1,"workClock":0,"at":null,"retired":[]},"taskId":"asleep-task","taskEndedAt":null,"cannotReopenAt":null}},"own":{"activity":null,"activityAt":null,"workAt":1800000000000,"version":2,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null},"cannotReopen":false,"evidenceVersion":5,"claim":null,"fence":3,"queued":null,"wakeOwed":false,"snapshotId":"1a318933e8000014fa4065fd","snapshot":"1a318933e8000014fa4065fd","sleepFailures":0,"wakeFailures":0,"sleepAfter":null,"wakeAfter":null,"deferral":null,"waitsAt":null,"keepaliveAt":null,"awakeSince":1800000000000,"sleeps":1,"sleptFor":0,"observed":{"sleeps":0,"unprompted":0,"sleptFor":0,"since":null},"reason":null,"blockedSince":null,"attention":null,"sleepAt":null,"tendAt":null,"version":7,"fenceBase":0,"stopSentAt":null,"sleepCause":null,"wakeCause":null,"inspectable":false,"inspectAt":null,"seen":null,"reportingAsleep":false,"meter":null,"startedAt":null,"outlived":false,"detached":[],"attachable":false,"attachments":{},"writtenAt":1800003600000,"hasFreeze":true,"stakes":null,"choice":{"depth":"stopped","ground":"no_known_loss","losses":[]},"thawedToStop":false,"alarms":{},"resident":null}', 'asleep
zoë asleep
ticket=pay-4711
');
INSERT INTO public.workspaces VALUES ('failing', 5, 'service', 'default', NULL, NULL, NULL, 'awake', 'idle_interval_pending', 'sleep_failing', 1800000000000, 0, '{"id":"failing","owner":"service","runtime":"default","createdAt":1800000000000,"stateSince":1800000000000,"state":"awake","name":"Zoë failing","labels":{"ticket":"PAY-4711"},"policy":{"observe":false,"maxAttempts":1},"tokenHash":null,"endedAt":null,"sessions":{"s":{"activity":"idle","activityAt":1800000000000,"workAt":1800000000000,"version":2,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":{"promptStartedAt":null,"progressAt":null,"workState":null,"epoch":1,"sequence":1,"workClock":0,"at":1800000000000,"retired":[]},"taskId":"failing-task","taskEndedAt":null,"cannotReopenAt":null}},"own":{"activity":null,"activityAt":null,"workAt":1800000000000,"version":2,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null},"cannotReopen":false,"evidenceVersion":4,"claim":null,"fence":2,"queued":null,"wakeOwed":false,"snapshotId":null,"snapshot":null,"sleepFailures":1,"wakeFailures":0,"sleepAfter":1800000005000,"wakeAfter":null,"deferral":null,"waitsAt":null,"keepaliveAt":null,"awakeSince":1800000000000,"sleeps":0,"sleptFor":0,"observed":{"sleeps":0,"unprompted":0,"sleptFor":0,"since":null},"reason":"idle_interval_pending","blockedSince":null,"attention":"sleep_failing","sleepAt":null,"tendAt":null,"version":4,"fenceBase":0,"stopSentAt":null,"sleepCause":null,"wakeCause":null,"inspectable":false,"inspectAt":null,"seen":null,"reportingAsleep":false,"meter":null,"startedAt":1800000000000,"outlived":false,"detached":[],"attachable":false,"attachments":{},"writtenAt":1800000000000,"hasFreeze":true,"stakes":null,"choice":null,"thawedToStop":false,"alarms":{},"resident":null}', 'failing
zoë failing
ticket=pay-4711
');
INSERT INTO public.workspaces VALUES ('working', 8, 'service', 'default', 1800028800000, 1800086400000, NULL, 'awake', 'runtime_work_lease_active', NULL, 1800000000000, 0, '{"id":"working","owner":"service","runtime":"default","createdAt":1800000000000,"stateSince":1800000000000,"state":"awake","name":"Zoë working","labels":{"ticket":"PAY-4711"},"policy":{"observe":false,"maxAttempts":1},"tokenHash":null,"endedAt":null,"sessions":{"s":{"activity":"prompting","activityAt":1800000000000,"workAt":1800000000000,"version":4,"turnStartedAt":1800000000000,"promptedAt":null,"leases":{"a":{"source":"build","openedAt":1800000000000,"progressAt":1800000000000,"renewedAt":1800000000000,"until":null,"within":null,"patient":false,"endVisible":true,"program":null,"suspended":0,"ringsAt":null}},"finished":[["b"]],"past":[],"heard":{"promptStartedAt":null,"progressAt":null,"workState":null,"epoch":1,"sequence":1,"workClock":0,"at":1800000000000,"retired":[]},"taskId":"working-task","taskEndedAt":null,"cannotReopenAt":null}},"own":{"activity":null,"activityAt":null,"workAt":1800000000000,"version":4,"turnStartedAt":null,"promptedAt":null,"leases":{"deploy":{"source":"hold","openedAt":1800000000000,"progressAt":1800000000000,"renewedAt":1800000000000,"until":1800028800000,"within":null,"patient":false,"endVisible":true,"program":null,"suspended":0,"ringsAt":null}},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null},"cannotReopen":false,"evidenceVersion":8,"claim":null,"fence":6,"queued":null,"wakeOwed":false,"snapshotId":null,"snapshot":null,"sleepFailures":0,"wakeFailures":0,"sleepAfter":null,"wakeAfter":null,"deferral":{"reason":"runtime_work_lease_active","until":1800028800000},"waitsAt":1800086400000,"keepaliveAt":null,"awakeSince":1800000000000,"sleeps":0,"sleptFor":0,"observed":{"sleeps":0,"unprompted":0,"sleptFor":0,"since":null},"reason":"runtime_work_lease_active","blockedSince":1800000000000,"attention":null,"sleepAt":1800028800000,"tendAt":1800086400000,"version":7,"fenceBase":0,"stopSentAt":null,"sleepCause":null,"wakeCause":null,"inspectable":false,"inspectAt":null,"seen":null,"reportingAsleep":false,"meter":null,"startedAt":1800000000000,"outlived":false,"detached":[],"attachable":false,"attachments":{},"writtenAt":1800000000000,"hasFreeze":true,"stakes":null,"choice":null,"thawedToStop":false,"alarms":{},"resident":null}', 'working
zoë working
ticket=pay-4711
');
INSERT INTO public.workspaces VALUES ('frozen', 15, 'service', 'default', NULL, 1800021600000, NULL, 'asleep', NULL, NULL, 1800003600000, 0, '{"id":"frozen","owner":"service","runtime":"default","createdAt":1800003600000,"stateSince":1800003600000,"state":"asleep","name":null,"labels":{},"policy":{},"tokenHash":null,"endedAt":null,"sessions":{"s":{"activity":"idle","activityAt":1800003600000,"workAt":1800003600000,"version":0,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null}},"own":{"activity":null,"activityAt":null,"workAt":1800003600000,"version":1,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null},"cannotReopen":false,"evidenceVersion":1,"claim":null,"fence":9,"queued":null,"wakeOwed":false,"snapshotId":null,"snapshot":null,"sleepFailures":0,"wakeFailures":0,"sleepAfter":null,"wakeAfter":null,"deferral":null,"waitsAt":null,"keepaliveAt":null,"awakeSince":1800003600000,"sleeps":1,"sleptFor":0,"observed":{"sleeps":0,"unprompted":0,"sleptFor":0,"since":null},"reason":null,"blockedSince":null,"attention":null,"sleepAt":null,"tendAt":1800021600000,"version":14,"fenceBase":0,"stopSentAt":null,"sleepCause":null,"wakeCause":null,"inspectable":false,"inspectAt":null,"seen":null,"reportingAsleep":false,"meter":null,"startedAt":1800003600000,"outlived":false,"detached":[{"pid":4712,"program":"tmux","since":1800003600000}],"attachable":false,"attachments":{},"writtenAt":1800003600000,"hasFreeze":true,"stakes":{"losses":["permission","process"],"swap":true},"choice":{"depth":"frozen","ground":"known_loss","losses":["permission","process"]},"thawedToStop":false,"alarms":{"standup":1800021600000},"resident":{"process":{"pid":4711,"program":"idleness","since":1800003600000},"agent":"claude-agent-acp","folder":"/home/zoe/shop","memoryAwake":314572800}}', 'frozen
');
INSERT INTO public.workspaces VALUES ('no-swap', 14, 'service', 'default', NULL, NULL, NULL, 'asleep', NULL, NULL, 1800003600000, 0, '{"id":"no-swap","owner":"service","runtime":"default","createdAt":1800003600000,"stateSince":1800003600000,"state":"asleep","name":null,"labels":{},"policy":{},"tokenHash":null,"endedAt":null,"sessions":{"s":{"activity":"idle","activityAt":1800003600000,"workAt":1800003600000,"version":0,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null}},"own":{"activity":null,"activityAt":null,"workAt":1800003600000,"version":1,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null},"cannotReopen":false,"evidenceVersion":1,"claim":null,"fence":9,"queued":null,"wakeOwed":false,"snapshotId":"1a318933e800001a0bc1fd22","snapshot":"1a318933e800001a0bc1fd22","sleepFailures":0,"wakeFailures":0,"sleepAfter":null,"wakeAfter":null,"deferral":null,"waitsAt":null,"keepaliveAt":null,"awakeSince":1800003600000,"sleeps":1,"sleptFor":0,"observed":{"sleeps":0,"unprompted":0,"sleptFor":0,"since":null},"reason":null,"blockedSince":null,"attention":null,"sleepAt":null,"tendAt":null,"version":13,"fenceBase":0,"stopSentAt":null,"sleepCause":null,"wakeCause":null,"inspectable":false,"inspectAt":null,"seen":null,"reportingAsleep":false,"meter":null,"startedAt":null,"outlived":false,"detached":[{"pid":4712,"program":"tmux","since":1800003600000}],"attachable":false,"attachments":{},"writtenAt":1800003600000,"hasFreeze":true,"stakes":{"losses":["permission","process"],"swap":false},"choice":{"depth":"stopped","ground":"no_swap","losses":["permission","process"]},"thawedToStop":false,"alarms":{},"resident":{"process":{"pid":4711,"program":"idleness","since":1800003600000},"agent":"claude-agent-acp","folder":"/home/zoe/shop","memoryAwake":314572800}}', 'no-swap
');
INSERT INTO public.workspaces VALUES ('attached', 10, 'service', 'default', 1800010800000, 1800003630000, NULL, 'awake', 'prompt_turn_active', NULL, 1800003600000, 0, '{"id":"attached","owner":"service","runtime":"default","createdAt":1800003600000,"stateSince":1800003600000,"state":"awake","name":null,"labels":{},"policy":{},"tokenHash":null,"endedAt":null,"sessions":{"acp:agent":{"activity":"prompting","activityAt":1800003600000,"workAt":1800003600000,"version":2,"turnStartedAt":1800003600000,"promptedAt":1800003600000,"leases":{},"finished":[],"past":[],"heard":{"promptStartedAt":null,"progressAt":null,"workState":null,"epoch":9,"sequence":1,"workClock":0,"at":1800003600000,"retired":[]},"taskId":null,"taskEndedAt":null,"cannotReopenAt":null}},"own":{"activity":null,"activityAt":null,"workAt":1800003600000,"version":1,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null},"cannotReopen":false,"evidenceVersion":2,"claim":null,"fence":0,"queued":null,"wakeOwed":false,"snapshotId":null,"snapshot":null,"sleepFailures":0,"wakeFailures":0,"sleepAfter":null,"wakeAfter":null,"deferral":null,"waitsAt":null,"keepaliveAt":null,"awakeSince":null,"sleeps":0,"sleptFor":0,"observed":{"sleeps":0,"unprompted":0,"sleptFor":0,"since":null},"reason":"prompt_turn_active","blockedSince":1800003600000,"attention":null,"sleepAt":1800010800000,"tendAt":1800003630000,"version":9,"fenceBase":0,"stopSentAt":null,"sleepCause":null,"wakeCause":null,"inspectable":false,"inspectAt":null,"seen":null,"reportingAsleep":false,"meter":null,"startedAt":null,"outlived":false,"detached":[],"attachable":false,"attachments":{"agent":{"replica":{"id":"r1","url":"http://r1:4353","machine":"r1"},"token":9,"expiresAt":1800003630000,"connected":true,"frozen":false,"aliases":{"old":"new"}}},"writtenAt":1800003600000,"hasFreeze":true,"stakes":null,"choice":null,"thawedToStop":false,"alarms":{},"resident":null}', 'attached
');
INSERT INTO public.workspaces VALUES ('timer', 14, 'service', 'default', NULL, 1800035990000, NULL, 'asleep', NULL, NULL, 1800003600000, 0, '{"id":"timer","owner":"service","runtime":"default","createdAt":1800003600000,"stateSince":1800003600000,"state":"asleep","name":null,"labels":{},"policy":{},"tokenHash":null,"endedAt":null,"sessions":{"s":{"activity":"idle","activityAt":1800003600000,"workAt":1800003600000,"version":0,"turnStartedAt":null,"promptedAt":null,"leases":{"t":{"source":"claude_timer","openedAt":1800003600000,"progressAt":1800003600000,"renewedAt":1800003600000,"until":1800036000000,"within":null,"patient":false,"endVisible":true,"program":null,"suspended":0,"ringsAt":1800036000000}},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null}},"own":{"activity":null,"activityAt":null,"workAt":1800003600000,"version":1,"turnStartedAt":null,"promptedAt":null,"leases":{},"finished":[],"past":[],"heard":null,"taskId":null,"taskEndedAt":null,"cannotReopenAt":null},"cannotReopen":false,"evidenceVersion":1,"claim":null,"fence":9,"queued":null,"wakeOwed":false,"snapshotId":null,"snapshot":null,"sleepFailures":0,"wakeFailures":0,"sleepAfter":null,"wakeAfter":null,"deferral":null,"waitsAt":null,"keepaliveAt":null,"awakeSince":1800003600000,"sleeps":1,"sleptFor":0,"observed":{"sleeps":0,"unprompted":0,"sleptFor":0,"since":null},"reason":null,"blockedSince":null,"attention":null,"sleepAt":null,"tendAt":1800035990000,"version":13,"fenceBase":0,"stopSentAt":null,"sleepCause":null,"wakeCause":null,"inspectable":false,"inspectAt":null,"seen":null,"reportingAsleep":false,"meter":null,"startedAt":1800003600000,"outlived":false,"detached":[{"pid":4712,"program":"tmux","since":1800003600000}],"attachable":false,"attachments":{},"writtenAt":1800003600000,"hasFreeze":true,"stakes":{"losses":["permission","process"],"swap":false},"choice":{"depth":"frozen","ground":"known_loss","losses":["timer","permission","process"]},"thawedToStop":false,"alarms":{},"resident":{"process":{"pid":4711,"program":"idleness","since":1800003600000},"agent":"claude-agent-acp","folder":"/home/zoe/shop","memoryAwake":314572800}}', 'timer
');
ALTER TABLE ONLY public.additions
    ADD CONSTRAINT additions_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.listing
    ADD CONSTRAINT listing_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.snapshots
    ADD CONSTRAINT snapshots_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.switches
    ADD CONSTRAINT switches_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tasks
    ADD CONSTRAINT tasks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.waits
    ADD CONSTRAINT waits_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.workspaces
    ADD CONSTRAINT workspaces_pkey PRIMARY KEY (id);
CREATE INDEX listing_flagged ON public.listing USING btree (id) WHERE (attention IS NOT NULL);
CREATE INDEX runs_archived ON public.runs USING btree (archived_at, id) WHERE (archived_at IS NOT NULL);
CREATE INDEX runs_by_age ON public.runs USING btree (archived, at, id);
CREATE INDEX runs_expiring ON public.runs USING btree (expires_at, id) WHERE (expires_at IS NOT NULL);
CREATE INDEX runs_of_workspace ON public.runs USING btree (workspace_id, archived, at, id);
CREATE INDEX snapshots_archived ON public.snapshots USING btree (archived_at, id) WHERE (archived_at IS NOT NULL);
CREATE INDEX snapshots_released ON public.snapshots USING btree (released_at, id) WHERE (released_at IS NOT NULL);
CREATE INDEX tasks_active ON public.tasks USING btree (active_under, id) WHERE (active_under IS NOT NULL);
CREATE INDEX tasks_released ON public.tasks USING btree (released_at, id) WHERE (released_at IS NOT NULL);
CREATE INDEX waits_open ON public.waits USING btree (open_in, id) WHERE (open_in IS NOT NULL);
CREATE INDEX waits_released ON public.waits USING btree (released_at, id) WHERE (released_at IS NOT NULL);
CREATE INDEX workspaces_ended ON public.workspaces USING btree (ended_at, id) WHERE (ended_at IS NOT NULL);
CREATE INDEX workspaces_flagged ON public.workspaces USING btree (attention, id) WHERE (attention IS NOT NULL);
CREATE INDEX workspaces_sleep ON public.workspaces USING btree (owner, runtime, sleep_at) WHERE (sleep_at IS NOT NULL);
CREATE INDEX workspaces_state ON public.workspaces USING btree (state, id);
CREATE INDEX workspaces_tend ON public.workspaces USING btree (owner, runtime, tend_at) WHERE (tend_at IS NOT NULL);
CREATE TRIGGER workspaces_added AFTER INSERT ON public.workspaces REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION public.workspaces_added();
CREATE TRIGGER workspaces_changed AFTER UPDATE ON public.workspaces REFERENCING OLD TABLE AS removed NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION public.workspaces_changed();
CREATE TRIGGER workspaces_removed AFTER DELETE ON public.workspaces REFERENCING OLD TABLE AS removed FOR EACH STATEMENT EXECUTE FUNCTION public.workspaces_removed();
