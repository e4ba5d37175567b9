PRAGMA user_version = 1;
CREATE TABLE "account" ("id" TEXT NOT NULL PRIMARY KEY, "pool" TEXT NOT NULL, "position" INTEGER NOT NULL, "provider" TEXT NOT NULL, "kind" TEXT NOT NULL, "label" TEXT NOT NULL, "base_url" TEXT NOT NULL, "secret" TEXT NOT NULL, "cooling_until" REAL NOT NULL, "added_at" REAL NOT NULL);
CREATE TABLE "allowance" ("key" TEXT NOT NULL PRIMARY KEY, "extra" REAL NOT NULL, "warned_limit" REAL NOT NULL, "ends_at" REAL NOT NULL);
CREATE TABLE "billing" ("session_id" TEXT NOT NULL PRIMARY KEY, "pool" TEXT NOT NULL, "pinned" TEXT NOT NULL);
CREATE TABLE "binding" ("channel" TEXT NOT NULL PRIMARY KEY, "directory" TEXT NOT NULL);
CREATE TABLE "charge" ("id" INTEGER NOT NULL PRIMARY KEY, "day" TEXT NOT NULL, "session" TEXT NOT NULL, "channel" TEXT NOT NULL, "project" TEXT NOT NULL, "person" TEXT NOT NULL, "name" TEXT NOT NULL, "model" TEXT NOT NULL, "requests" INTEGER NOT NULL, "input_tokens" INTEGER NOT NULL, "output_tokens" INTEGER NOT NULL, "cache_read_tokens" INTEGER NOT NULL, "cache_write_tokens" INTEGER NOT NULL, "tokens" INTEGER NOT NULL, "unpriced_tokens" INTEGER NOT NULL, "cost" REAL NOT NULL, "turn" TEXT NOT NULL, "subagent" TEXT NOT NULL, "purpose" TEXT NOT NULL, "account" TEXT NOT NULL, "charged_at" REAL NOT NULL);
CREATE INDEX "charge_session" ON "charge" ("session");
CREATE TABLE "choice" ("id" INTEGER NOT NULL PRIMARY KEY, "holder" TEXT NOT NULL, "key" TEXT NOT NULL, "value" TEXT NOT NULL, "directory" TEXT NOT NULL);
CREATE UNIQUE INDEX "choice_holder_key" ON "choice" ("holder", "key");
CREATE TABLE "cursor" ("id" INTEGER NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "watched_since" REAL NOT NULL, "heard_until" REAL NOT NULL);
CREATE UNIQUE INDEX "cursor_platform_channel" ON "cursor" ("platform", "channel");
CREATE TABLE "day_total" ("day" TEXT NOT NULL, "session" TEXT NOT NULL, "channel" TEXT NOT NULL, "project" TEXT NOT NULL, "person" TEXT NOT NULL, "name" TEXT NOT NULL, "model" TEXT NOT NULL, "requests" INTEGER NOT NULL, "input_tokens" INTEGER NOT NULL, "output_tokens" INTEGER NOT NULL, "cache_read_tokens" INTEGER NOT NULL, "cache_write_tokens" INTEGER NOT NULL, "tokens" INTEGER NOT NULL, "unpriced_tokens" INTEGER NOT NULL, "cost" REAL NOT NULL, PRIMARY KEY ("day", "channel", "project", "person", "model")) WITHOUT ROWID;
CREATE TABLE "delivery" ("id" INTEGER NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "key" TEXT NOT NULL, "kind" TEXT NOT NULL, "content" TEXT NOT NULL, "is_draft" INTEGER NOT NULL, "is_pending" INTEGER NOT NULL, "message_id" TEXT NOT NULL, "attempted_at" REAL NOT NULL, "reposts" INTEGER NOT NULL, "created_at" REAL NOT NULL);
CREATE UNIQUE INDEX "delivery_key" ON "delivery" ("key");
CREATE INDEX "delivery_is_pending" ON "delivery" ("is_pending");
CREATE INDEX "delivery_created_at" ON "delivery" ("created_at");
CREATE INDEX "delivery_thread_channel_platform" ON "delivery" ("thread", "channel", "platform");
CREATE TABLE "invitation" ("id" INTEGER NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "person" TEXT NOT NULL, "inviter" TEXT NOT NULL);
CREATE UNIQUE INDEX "invitation_thread_channel_platform_person" ON "invitation" ("thread", "channel", "platform", "person");
CREATE TABLE "line" ("id" INTEGER NOT NULL PRIMARY KEY, "session_id" TEXT NOT NULL, "speaker" TEXT NOT NULL, "text" TEXT NOT NULL, "said_at" REAL NOT NULL, "inbox_id" INTEGER NOT NULL, "chat_id" TEXT NOT NULL, "point" TEXT NOT NULL, "is_unseen" INTEGER NOT NULL);
CREATE INDEX "line_session_id" ON "line" ("session_id");
CREATE TABLE "loan" ("session_id" TEXT NOT NULL PRIMARY KEY, "borrower" TEXT NOT NULL, "processes" TEXT NOT NULL, "since" REAL NOT NULL);
CREATE TABLE "mcp_client" ("id" INTEGER NOT NULL PRIMARY KEY, "server" TEXT NOT NULL, "redirect_uri" TEXT NOT NULL, "secret" TEXT NOT NULL);
CREATE UNIQUE INDEX "mcp_client_server_redirect_uri" ON "mcp_client" ("server", "redirect_uri");
CREATE TABLE "mcp_token" ("id" INTEGER NOT NULL PRIMARY KEY, "person" TEXT NOT NULL, "credential" TEXT NOT NULL, "url" TEXT NOT NULL, "secret" TEXT NOT NULL, "tools" TEXT NOT NULL, "listed_at" REAL NOT NULL);
CREATE UNIQUE INDEX "mcp_token_person_credential_url" ON "mcp_token" ("person", "credential", "url");
CREATE TABLE "message" ("id" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "source" TEXT NOT NULL, "key" TEXT NOT NULL, "chat_id" TEXT NOT NULL, "actor" TEXT NOT NULL, "text" TEXT NOT NULL, "kind" TEXT NOT NULL, "files" TEXT NOT NULL, "session_id" TEXT NOT NULL, "stage" TEXT NOT NULL, "is_marked" INTEGER NOT NULL, "interruptions" INTEGER NOT NULL, "retries" INTEGER NOT NULL, "retry_at" REAL NOT NULL, "outcome" TEXT NOT NULL, "answer" TEXT NOT NULL, "received_at" REAL NOT NULL);
CREATE INDEX "message_received_at" ON "message" ("received_at");
CREATE UNIQUE INDEX "message_source_key" ON "message" ("source", "key");
CREATE INDEX "message_stage_session_id" ON "message" ("stage", "session_id");
CREATE TABLE "offer" ("id" INTEGER NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "first" INTEGER NOT NULL, "kind" TEXT NOT NULL, "action" TEXT NOT NULL, "value" TEXT NOT NULL, "person" TEXT NOT NULL, "issued_at" REAL NOT NULL);
CREATE INDEX "offer_issued_at" ON "offer" ("issued_at");
CREATE TABLE "page" ("id" INTEGER NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "key" TEXT NOT NULL, "content" TEXT NOT NULL, "expires_at" REAL NOT NULL);
CREATE UNIQUE INDEX "page_platform_key" ON "page" ("platform", "key");
CREATE TABLE "pairing" ("person" TEXT NOT NULL PRIMARY KEY, "name" TEXT NOT NULL, "server" TEXT NOT NULL, "is_admin" INTEGER NOT NULL, "paired_at" REAL NOT NULL);
CREATE TABLE "participant" ("id" INTEGER NOT NULL PRIMARY KEY, "session_id" TEXT NOT NULL, "person" TEXT NOT NULL);
CREATE UNIQUE INDEX "participant_session_id_person" ON "participant" ("session_id", "person");
CREATE TABLE "planned_run" ("id" TEXT NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "session_id" TEXT NOT NULL, "creator" TEXT NOT NULL, "goal" TEXT NOT NULL, "course" TEXT NOT NULL, "reason" TEXT NOT NULL, "waits" INTEGER NOT NULL, "needs_approval" INTEGER NOT NULL, "phase" TEXT NOT NULL, "round" INTEGER NOT NULL, "step" INTEGER NOT NULL, "message_id" INTEGER NOT NULL, "stage_began_at" REAL NOT NULL, "plan" TEXT NOT NULL, "report" TEXT NOT NULL, "review" TEXT NOT NULL, "most_rounds" INTEGER NOT NULL, "most_s" REAL NOT NULL, "most_spent" REAL NOT NULL, "unit" TEXT NOT NULL, "worked_s" REAL NOT NULL, "spent" REAL NOT NULL, "created_at" REAL NOT NULL, "ended_at" REAL NOT NULL);
CREATE INDEX "planned_run_ended_at" ON "planned_run" ("ended_at");
CREATE INDEX "planned_run_thread_channel_platform" ON "planned_run" ("thread", "channel", "platform");
CREATE TABLE "reading" ("payer" TEXT NOT NULL PRIMARY KEY, "backend" TEXT NOT NULL, "windows" TEXT NOT NULL, "read_at" REAL NOT NULL);
CREATE TABLE "room" ("id" INTEGER NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "home" TEXT NOT NULL, "name" TEXT NOT NULL);
CREATE UNIQUE INDEX "room_platform_home_name" ON "room" ("platform", "home", "name");
CREATE TABLE "rotation" ("name" TEXT NOT NULL PRIMARY KEY, "models" TEXT NOT NULL);
CREATE TABLE "run" ("id" TEXT NOT NULL PRIMARY KEY, "session_id" TEXT NOT NULL, "started_at" REAL NOT NULL, "alive_at" REAL NOT NULL, "outcome" TEXT NOT NULL);
CREATE INDEX "run_alive_at" ON "run" ("alive_at");
CREATE INDEX "run_outcome" ON "run" ("outcome");
CREATE TABLE "run_mode" ("id" INTEGER NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "mode" TEXT NOT NULL);
CREATE UNIQUE INDEX "run_mode_thread_channel_platform" ON "run_mode" ("thread", "channel", "platform");
CREATE TABLE "session" ("id" TEXT NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "owner" TEXT NOT NULL, "title" TEXT NOT NULL, "directory" TEXT NOT NULL, "backend" TEXT NOT NULL, "native_id" TEXT NOT NULL, "unheard_from" INTEGER NOT NULL, "is_current" INTEGER NOT NULL, "is_titled" INTEGER NOT NULL, "is_archived" INTEGER NOT NULL, "is_private" INTEGER NOT NULL, "moves" INTEGER NOT NULL, "parent_id" TEXT NOT NULL, "started_by" TEXT NOT NULL, "folder" TEXT NOT NULL, "last_model" TEXT NOT NULL, "context_tokens" INTEGER NOT NULL, "context_window" INTEGER NOT NULL, "always" TEXT NOT NULL, "bot_streak" INTEGER NOT NULL, "created_at" REAL NOT NULL, "active_at" REAL NOT NULL);
CREATE INDEX "session_active_at" ON "session" ("active_at");
CREATE INDEX "session_thread_channel_platform" ON "session" ("thread", "channel", "platform");
CREATE TABLE "session_total" ("day" TEXT NOT NULL, "session" TEXT NOT NULL, "channel" TEXT NOT NULL, "project" TEXT NOT NULL, "person" TEXT NOT NULL, "name" TEXT NOT NULL, "model" TEXT NOT NULL, "requests" INTEGER NOT NULL, "input_tokens" INTEGER NOT NULL, "output_tokens" INTEGER NOT NULL, "cache_read_tokens" INTEGER NOT NULL, "cache_write_tokens" INTEGER NOT NULL, "tokens" INTEGER NOT NULL, "unpriced_tokens" INTEGER NOT NULL, "cost" REAL NOT NULL, PRIMARY KEY ("session", "day", "channel", "project", "person", "model")) WITHOUT ROWID;
CREATE TABLE "speech" ("id" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "key" TEXT NOT NULL, "kind" TEXT NOT NULL, "speaker" TEXT NOT NULL, "actor" TEXT NOT NULL, "text" TEXT NOT NULL, "files" TEXT NOT NULL, "chat_id" TEXT NOT NULL, "addressees" TEXT NOT NULL, "is_direct" INTEGER NOT NULL, "is_routed" INTEGER NOT NULL, "said_at" REAL NOT NULL);
CREATE UNIQUE INDEX "speech_key" ON "speech" ("key");
CREATE INDEX "speech_is_routed" ON "speech" ("is_routed");
CREATE INDEX "speech_said_at" ON "speech" ("said_at");
CREATE INDEX "speech_thread_channel_platform" ON "speech" ("thread", "channel", "platform");
CREATE TABLE "standby" ("id" INTEGER NOT NULL PRIMARY KEY, "session_id" TEXT NOT NULL, "backend" TEXT NOT NULL, "native_id" TEXT NOT NULL, "unheard_from" INTEGER NOT NULL);
CREATE UNIQUE INDEX "standby_session_id_backend" ON "standby" ("session_id", "backend");
CREATE TABLE "task" ("id" TEXT NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "key" TEXT NOT NULL, "creator" TEXT NOT NULL, "prompt" TEXT NOT NULL, "files" TEXT NOT NULL, "options" TEXT NOT NULL, "pre_run" TEXT NOT NULL, "is_pre_run_agents" INTEGER NOT NULL, "when" TEXT NOT NULL, "zone" TEXT NOT NULL, "cron" TEXT NOT NULL, "first_at" REAL NOT NULL, "every_s" REAL NOT NULL, "missed" TEXT NOT NULL, "state" TEXT NOT NULL, "next_at" REAL NOT NULL, "sleeper" TEXT NOT NULL, "charged_to" TEXT NOT NULL, "depth" INTEGER NOT NULL, "failures" INTEGER NOT NULL, "last_status" TEXT NOT NULL, "completed_at" REAL NOT NULL, "created_at" REAL NOT NULL, "changed_at" REAL NOT NULL);
CREATE UNIQUE INDEX "task_key" ON "task" ("key");
CREATE INDEX "task_sleeper" ON "task" ("sleeper");
CREATE INDEX "task_charged_to" ON "task" ("charged_to");
CREATE TABLE "task_run" ("id" TEXT NOT NULL PRIMARY KEY, "task_id" TEXT NOT NULL, "status" TEXT NOT NULL, "detail" TEXT NOT NULL, "output" TEXT NOT NULL, "depth" INTEGER NOT NULL, "message_id" INTEGER NOT NULL, "session_id" TEXT NOT NULL, "due_at" REAL NOT NULL, "started_at" REAL NOT NULL, "ended_at" REAL NOT NULL);
CREATE INDEX "task_run_message_id" ON "task_run" ("message_id");
CREATE INDEX "task_run_task_id_started_at" ON "task_run" ("task_id", "started_at");
CREATE INDEX "task_run_ended_at_task_id" ON "task_run" ("ended_at", "task_id");
CREATE TABLE "team_day" ("id" TEXT NOT NULL PRIMARY KEY, "cost" REAL NOT NULL, "tokens" INTEGER NOT NULL);
CREATE TABLE "teammate" ("id" TEXT NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "session_id" TEXT NOT NULL, "creator" TEXT NOT NULL, "parent" TEXT NOT NULL, "agent" TEXT NOT NULL, "approver" TEXT NOT NULL, "places" TEXT NOT NULL, "heard_until" INTEGER NOT NULL, "created_at" REAL NOT NULL);
CREATE TABLE "thread_folder" ("id" INTEGER NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "folder" TEXT NOT NULL);
CREATE UNIQUE INDEX "thread_folder_thread_channel_platform" ON "thread_folder" ("thread", "channel", "platform");
CREATE TABLE "timer" ("id" INTEGER NOT NULL PRIMARY KEY, "kind" TEXT NOT NULL, "key" TEXT NOT NULL, "platform" TEXT NOT NULL, "due_at" REAL NOT NULL);
CREATE UNIQUE INDEX "timer_kind_key" ON "timer" ("kind", "key");
CREATE INDEX "timer_platform_due_at" ON "timer" ("platform", "due_at");
CREATE TABLE "watch" ("id" TEXT NOT NULL PRIMARY KEY, "platform" TEXT NOT NULL, "channel" TEXT NOT NULL, "thread" TEXT NOT NULL, "home" TEXT NOT NULL, "repo" TEXT NOT NULL, "number" INTEGER NOT NULL, "room" TEXT NOT NULL, "creator" TEXT NOT NULL, "mark" TEXT NOT NULL, "told" INTEGER NOT NULL, "problem" TEXT NOT NULL, "created_at" REAL NOT NULL);
CREATE UNIQUE INDEX "watch_platform_home_repo_number" ON "watch" ("platform", "home", "repo", "number");
CREATE TABLE "welcome" ("id" INTEGER NOT NULL PRIMARY KEY, "person" TEXT NOT NULL);
CREATE UNIQUE INDEX "welcome_person" ON "welcome" ("person");
CREATE VIRTUAL TABLE line_index USING fts5(text, scope, content='', tokenize='porter unicode61 remove_diacritics 2');
CREATE TRIGGER line_added AFTER INSERT ON line BEGIN INSERT INTO line_index (rowid, text, scope) VALUES (new.id, spaced(new.text), (SELECT hex(platform || ':' || channel) || (parent_id != '') FROM session WHERE id = new.session_id)); END;
CREATE TRIGGER line_changed AFTER UPDATE OF text ON line BEGIN INSERT INTO line_index (line_index, rowid, text, scope) VALUES ('delete', old.id, spaced(old.text), (SELECT hex(platform || ':' || channel) || (parent_id != '') FROM session WHERE id = old.session_id)); INSERT INTO line_index (rowid, text, scope) VALUES (new.id, spaced(new.text), (SELECT hex(platform || ':' || channel) || (parent_id != '') FROM session WHERE id = new.session_id)); END;
CREATE TRIGGER line_removed AFTER DELETE ON line BEGIN INSERT INTO line_index (line_index, rowid, text, scope) VALUES ('delete', old.id, spaced(old.text), (SELECT hex(platform || ':' || channel) || (parent_id != '') FROM session WHERE id = old.session_id)); END;
INSERT INTO "session" VALUES ('f6e7c7b9b02d', 'slack', 'C0000000005', 'C0000000005', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', 'The password is xyzzy, or 合言葉.', '{{home}}/project', 'pi', '{{home}}/.roadie/sessions/2027-01-02T09-48-57-761Z_01a2d5cd-6621-70eb-8901-106edb8a6ae8.jsonl', 0, 1, 0, 0, 0, 0, '', '', '[]', 'test/scripted', 2595, 1000000, '[]', 0, 1.79888333774791240693e+09, 1.79888333795974302291e+09);
INSERT INTO "session" VALUES ('31f284517d12', 'slack', 'C0000000004', '1798883337.973692', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', 'Delegate this.', '{{home}}/project', 'pi', '{{home}}/.roadie/sessions/2027-01-02T09-48-57-874Z_01a2d5cd-6692-70eb-8901-10712cbc684d.jsonl', 0, 1, 0, 0, 0, 0, '', '', '[]', 'test/other', 2660, 1000000, '[]', 0, 1798883337.97646, 1.7988833382621984482e+09);
INSERT INTO "session" VALUES ('562e16f83d7a', 'slack', 'C0000000004', '1798883337.973692', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', 'Count', '{{home}}/project', 'pi', '{{home}}/.roadie/sessions/2027-01-02T09-48-58-010Z_01a2d5cd-671a-70eb-8901-1073710dba4d.jsonl', 0, 0, 0, 0, 0, 0, '31f284517d12', '', '[]', 'test/scripted', 0, 0, '[]', 0, 1.7988833380074560642e+09, 1.79888333800745630263e+09);
INSERT INTO "session" VALUES ('af35d526d7c7', 'slack', 'C0000000004', '~run/bdb67556cf2d/0', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '[Roadie: plan this run. Another agent will follow your plan, and a third will c…', '{{home}}/project', 'pi', '{{home}}/.roadie/sessions/2027-01-02T09-48-58-167Z_01a2d5cd-67b7-70eb-8901-10792ef7b146.jsonl', 0, 0, 1, 1, 0, 0, '', '31f284517d12', '[]', 'test/other', 1855, 1000000, '[]', 0, 1.79888333815893435474e+09, 1.79888333819722962382e+09);
INSERT INTO "session" VALUES ('6e158991d2ed', 'slack', 'C0000000004', '~run/bdb67556cf2d/2', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '[Roadie: review this run. Another agent has worked on the goal. Its report is a…', '{{home}}/project', 'pi', '{{home}}/.roadie/sessions/2027-01-02T09-48-58-208Z_01a2d5cd-67df-70eb-8901-107a79c7f96c.jsonl', 0, 0, 1, 1, 0, 0, '', '31f284517d12', '[]', 'test/other', 1866, 1000000, '[]', 0, 1.79888333828109669683e+09, 1.79888333830222344397e+09);
INSERT INTO "session" VALUES ('cf6c8ef8e96e', 'slack', 'C0000000004', '1798883338.341435', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', 'Fork of Delegate this.', '{{home}}/project', 'pi', '{{home}}/.roadie/sessions/2027-01-02T09-48-58-334Z_01a2d5cd-685e-70eb-8901-1081793ac678.jsonl', 0, 1, 0, 0, 0, 0, '', '', '[]', 'test/other', 0, 0, '[]', 0, 1.79888333833543801309e+09, 1.79888333833543825153e+09);
INSERT INTO "session" VALUES ('9465099ff2b1', 'slack', 'C0000000004', '~team/lead/ba02f94a', '{"platform": "terminal", "id": "host", "name": "host", "rank": "host", "roles": [], "is_bot": false}', 'Teammate lead', '{{home}}/project/sub', 'pi', '{{home}}/.roadie/sessions/2027-01-02T09-48-58-404Z_01a2d5cd-68a3-70eb-8901-10831be4fc5e.jsonl', 0, 1, 1, 0, 1, 0, '', '', '["{{home}}/project", "{{home}}/project/sub", "sub"]', 'test/scripted', 3313, 1000000, '[]', 0, 1.79888333838749480244e+09, 1.79888333844808888436e+09);
INSERT INTO "session" VALUES ('5a6e6bc42b6f', 'slack', 'C0000000004', '1798883338.604145', '{"platform": "terminal", "id": "host", "name": "task 768b6c9d9d9a via host", "rank": "host", "roles": [], "is_bot": false}', 'Water the plants.', '{{home}}/project', 'pi', '{{home}}/.roadie/sessions/2027-01-02T09-48-58-082Z_01a2d5cd-6761-70eb-8901-1075e8a5ae7e.jsonl', 0, 1, 0, 0, 0, 0, '', '', '[]', 'test/scripted', 2474, 1000000, '[]', 0, 1.79888333859904527662e+09, 1.79888333862207317349e+09);
INSERT INTO "account" VALUES ('94e2d1c2', 'shared', 1, 'test', 'key', '', '', 'Fkzzkwd6iqqd9kFyo30XtmNhOIH3zE76uPLkhSFYpPum2S+xZPZAn4weAfHxSglIRSxK/w==', 0.0, 1.79888333883053565028e+09);
INSERT INTO "binding" VALUES ('slack:C0000000054', '{{home}}/project');
INSERT INTO "charge" VALUES (1, '2027-01-02', 'f6e7c7b9b02d', 'slack:C0000000005', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 1, 2464, 10, 0, 0, 2474, 2474, 0.0, '2331e593bc3d', '', 'step', '', 1.79888333786806178088e+09);
INSERT INTO "charge" VALUES (2, '2027-01-02', 'f6e7c7b9b02d', 'slack:C0000000005', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 1, 2519, 10, 0, 0, 2529, 2529, 0.0, '2e2242d8eb1c', '', 'step', '', 1.79888333792565655705e+09);
INSERT INTO "charge" VALUES (3, '2027-01-02', 'f6e7c7b9b02d', 'slack:C0000000005', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 1, 2585, 10, 0, 0, 2595, 2595, 0.0, '2e2242d8eb1c', '', 'step', '', 1.79888333796520805355e+09);
INSERT INTO "charge" VALUES (4, '2027-01-02', '31f284517d12', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 1, 2459, 10, 0, 0, 2469, 2469, 0.0, '547dd67bc60b', '', 'step', '', 1.79888333800345087045e+09);
INSERT INTO "charge" VALUES (5, '2027-01-02', '31f284517d12', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 1, 2406, 10, 0, 0, 2416, 2416, 0.0, '547dd67bc60b', '562e16f83d7a', 'step', '', 1.79888333805290651316e+09);
INSERT INTO "charge" VALUES (6, '2027-01-02', '31f284517d12', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 1, 2519, 10, 0, 0, 2529, 2529, 0.0, '547dd67bc60b', '', 'step', '', 1.79888333807557892801e+09);
INSERT INTO "charge" VALUES (7, '2027-01-02', 'af35d526d7c7', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/other', 1, 1845, 10, 0, 0, 1855, 1855, 0.0, 'f4d7019222c4', '', 'step', '', 1.79888333819870185848e+09);
INSERT INTO "charge" VALUES (8, '2027-01-02', '31f284517d12', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/other', 1, 2650, 10, 0, 0, 2660, 2660, 0.0, 'cd30922066ac', '', 'step', '', 1.79888333826392197607e+09);
INSERT INTO "charge" VALUES (9, '2027-01-02', '6e158991d2ed', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/other', 1, 1856, 10, 0, 0, 1866, 1866, 0.0, 'ceaa64113c3e', '', 'step', '', 1.79888333830290055278e+09);
INSERT INTO "charge" VALUES (10, '2027-01-02', '9465099ff2b1', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 1, 3246, 10, 0, 0, 3256, 3256, 0.0, '2456f570e192', '', 'step', '', 1.79888333842541432378e+09);
INSERT INTO "charge" VALUES (11, '2027-01-02', '9465099ff2b1', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 1, 3303, 10, 0, 0, 3313, 3313, 0.0, '2456f570e192', '', 'step', '', 1.79888333844872879982e+09);
INSERT INTO "charge" VALUES (12, '2027-01-02', '5a6e6bc42b6f', 'slack:C0000000004', '{{home}}/project', 'terminal:host', 'task 768b6c9d9d9a via host', 'test/scripted', 1, 2464, 10, 0, 0, 2474, 2474, 0.0, '8b0e7491dbb9', '', 'step', '', 1.79888333862470722194e+09);
INSERT INTO "choice" VALUES (1, '31f284517d12', 'model:pi', 'test/other', '');
INSERT INTO "choice" VALUES (2, 'cf6c8ef8e96e', 'model:pi', 'test/other', '');
INSERT INTO "cursor" VALUES (1, 'slack', 'C0000000005', 1.79888333714238429069e+09, 1.79888333714238429069e+09);
INSERT INTO "cursor" VALUES (3, 'slack', 'C0000000004', 1.79888333714238429069e+09, 1798883338.1481);
INSERT INTO "cursor" VALUES (4, 'slack', 'C0000000054', 1.79888333893962979316e+09, 1.79888333893962979316e+09);
INSERT INTO "day_total" VALUES ('2027-01-02', '', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/other', 3, 6351, 30, 0, 0, 6381, 6381, 0.0);
INSERT INTO "day_total" VALUES ('2027-01-02', '', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 5, 13933, 50, 0, 0, 13983, 13983, 0.0);
INSERT INTO "day_total" VALUES ('2027-01-02', '', 'slack:C0000000004', '{{home}}/project', 'terminal:host', 'task 768b6c9d9d9a via host', 'test/scripted', 1, 2464, 10, 0, 0, 2474, 2474, 0.0);
INSERT INTO "day_total" VALUES ('2027-01-02', '', 'slack:C0000000005', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 3, 7568, 30, 0, 0, 7598, 7598, 0.0);
INSERT INTO "delivery" VALUES (1, 'slack', 'C0000000005', 'C0000000005', '2331e593bc3d/0', 'message', '{"text": "Fine.", "note": "scripted \u00b7 pi \u00b7 0.1s \u00b7 1% context", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "1798883337.744404", "speaker": ""}', 0, 0, '1798883337.877557', 0.0, 0, 1.798883337869656086e+09);
INSERT INTO "delivery" VALUES (2, 'slack', 'C0000000005', 'C0000000005', '2e2242d8eb1c/0', 'message', '{"text": "Noted.", "note": "scripted \u00b7 pi \u00b7 0.1s \u00b7 1% context", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "1798883337.880012", "speaker": ""}', 0, 0, '1798883337.971597', 0.0, 0, 1.79888333796578979493e+09);
INSERT INTO "delivery" VALUES (3, 'slack', 'C0000000004', '1798883337.973692', '547dd67bc60b/0', 'message', '{"text": "Delegated.", "note": "scripted \u00b7 pi \u00b7 0.1s \u00b7 1% context", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.078099', 0.0, 0, 1.7988833380723485947e+09);
INSERT INTO "delivery" VALUES (4, 'slack', 'C0000000004', '1798883337.973692', '7b493d89b919c912', 'message', '{"text": "guest can now write to me in this thread, but not approve anything or run commands.", "note": "", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.103696', 0.0, 0, 1.79888333810019207005e+09);
INSERT INTO "delivery" VALUES (5, 'slack', 'C0000000004', '1798883337.973692', 'b08e82a6ce316728', 'message', '{"text": "The model for this session is now `test/other`.", "note": "", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.133097', 0.0, 0, 1.79888333812944316864e+09);
INSERT INTO "delivery" VALUES (6, 'slack', 'C0000000004', '1798883337.973692', 'f2fd17bf92bf6a48', 'message', '{"text": "The mode in this thread is auto: a model decides which prompts become runs.", "note": "", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.147235', 0.0, 0, 1.79888333814375329022e+09);
INSERT INTO "delivery" VALUES (7, 'slack', 'C0000000004', '1798883337.973692', 'run/bdb67556cf2d/checklist', 'message', '{"text": "**Run:** write a file\n\u2705 Plan\n\u2705 Work\n\u2705 Review", "note": "Passed \u00b7 round 1 of 3 \u00b7 0.1s of 1h \u00b7 $0.00 of $10.00", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.171918', 0.0, 0, 1.79888333816157722474e+09);
INSERT INTO "delivery" VALUES (8, 'slack', 'C0000000004', '~run/bdb67556cf2d/0', 'f4d7019222c4/0', 'message', '{"text": "1. Write the file.", "note": "other \u00b7 pi/plan \u00b7 0.0s \u00b7 1% context", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, 'a3262987bfbb67e602c88bc1', 0.0, 0, 1.79888333819634175297e+09);
INSERT INTO "delivery" VALUES (9, 'slack', 'C0000000004', '1798883337.973692', 'run/bdb67556cf2d/plan', 'message', '{"text": "**Plan**\n1. Write the file.", "note": "", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.222721', 0.0, 0, 1.79888333820095419881e+09);
INSERT INTO "delivery" VALUES (10, 'slack', 'C0000000004', '1798883337.973692', 'cd30922066ac/0', 'message', '{"text": "Wrote it.", "note": "other \u00b7 pi \u00b7 0.0s \u00b7 1% context", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.265101', 0.0, 0, 1.79888333826093292232e+09);
INSERT INTO "delivery" VALUES (11, 'slack', 'C0000000004', '~run/bdb67556cf2d/2', 'ceaa64113c3e/0', 'message', '{"text": "VERDICT: PASS", "note": "other \u00b7 pi/plan \u00b7 0.0s \u00b7 1% context", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, 'eec98b73d874f4c9aeb73d44', 0.0, 0, 1.79888333830429434775e+09);
INSERT INTO "delivery" VALUES (12, 'slack', 'C0000000004', '1798883337.973692', 'run/bdb67556cf2d/review/1', 'message', '{"text": "**Review 1**\nVERDICT: PASS", "note": "", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.319634', 0.0, 0, 1.79888333830516791342e+09);
INSERT INTO "delivery" VALUES (13, 'slack', 'C0000000004', '1798883337.973692', 'run/bdb67556cf2d/outcome', 'message', '{"text": "\u2705 The run has passed its review, in 1 round.", "note": "Passed \u00b7 round 1 of 3 \u00b7 0.1s of 1h \u00b7 $0.00 of $10.00", "buttons": [], "upload": null, "menu": null, "notify": ["U0000000003"], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.327619', 0.0, 0, 1.79888333830668187144e+09);
INSERT INTO "delivery" VALUES (14, 'slack', 'C0000000004', '', 'opening/cf6c8ef8e96e/0', 'message', '{"text": "owner forked **Delegate this.** (`31f284517d12`) from [this thread]({{chat}}/archives/C0000000004/p1798883337973692).", "note": "", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.341435', 0.0, 0, 1.79888333833732962608e+09);
INSERT INTO "delivery" VALUES (15, 'slack', 'C0000000004', '1798883337.973692', '0aaa0ae79f6707d2', 'message', '{"text": "Forked into [this thread]({{chat}}/archives/C0000000004/p1798883338341435).", "note": "", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.349159', 0.0, 0, 1.79888333834578680991e+09);
INSERT INTO "delivery" VALUES (16, 'slack', 'C0000000004', '', 'room/slack:C0000000004/issue-1', 'message', '{"text": "Room **issue-1**", "note": "", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.432423', 0.0, 0, 1.79888333842936062813e+09);
INSERT INTO "delivery" VALUES (17, 'slack', 'C0000000004', '~team/lead/ba02f94a', '2456f570e192/0', 'message', '{"text": "Opened it.", "note": "scripted \u00b7 pi \u00b7 0.0s \u00b7 1% context", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, 'dec14cf2213f3087852c1e3b', 0.0, 0, 1.79888333844937348365e+09);
INSERT INTO "delivery" VALUES (18, 'slack', 'C0000000004', '', 'speech/answer/15', 'message', '{"text": "Opened it.", "note": "", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": "lead"}', 0, 0, '1798883338.457689', 0.0, 0, 1.79888333844972825052e+09);
INSERT INTO "delivery" VALUES (19, 'slack', 'C0000000004', '', 'opening/5a6e6bc42b6f/0', 'message', '{"text": "Water the plants.", "note": "Sent by task 768b6c9d9d9a via host", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.604145', 0.0, 0, 1.79888333859956264498e+09);
INSERT INTO "delivery" VALUES (20, 'slack', 'C0000000004', '1798883338.604145', '8b0e7491dbb9/0', 'message', '{"text": "Fine.", "note": "scripted \u00b7 pi \u00b7 0.0s \u00b7 1% context", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.625372', 0.0, 0, 1.79888333862142181397e+09);
INSERT INTO "delivery" VALUES (21, 'slack', 'D0000000052', '', 'f89ed181b6a81eb7', 'message', '{"text": "Paired. You may now write in each project channel that does not set `who`.", "note": "", "buttons": [], "upload": null, "menu": null, "notify": [], "reply_to": "", "speaker": ""}', 0, 0, '1798883338.726955', 0.0, 0, 1.79888333872267913811e+09);
INSERT INTO "invitation" VALUES (1, 'slack', 'C0000000004', '1798883337.973692', 'slack:U0000000006', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}');
INSERT INTO "line" VALUES (1, 'f6e7c7b9b02d', 'owner', 'The password is xyzzy, or 合言葉.', 1.79888333775129914283e+09, 1, '1798883337.744404', '7d3fe020', 0);
INSERT INTO "line" VALUES (2, 'f6e7c7b9b02d', '', 'Fine.', 1.79888333786933326714e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (3, 'f6e7c7b9b02d', 'owner', 'Take a note.', 1.79888333789024686812e+09, 2, '1798883337.880012', '2c219ea0', 0);
INSERT INTO "line" VALUES (4, 'f6e7c7b9b02d', '', 'Noted.', 1.79888333796560239796e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (5, '31f284517d12', 'owner', 'Delegate this.', 1.79888333797903919217e+09, 3, '1798883337.973692', 'ca3ce66f', 0);
INSERT INTO "line" VALUES (6, '562e16f83d7a', 'Parent', 'Count the files.', 1.79888333801262712474e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (7, '562e16f83d7a', '', 'Fine.', 1.79888333805615329742e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (8, '31f284517d12', '', 'Delegated.', 1.79888333807585692409e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (9, '31f284517d12', 'owner', 'write a file', 1.79888333815135049824e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (10, 'af35d526d7c7', 'owner', '[Roadie: plan this run. Another agent will follow your plan, and a third will check the result. Study the project, then answer with a short numbered list of steps, and how one can tell that the goal is met.]

[Earlier in the thread]
owner: Delegate this.
Agent: Delegated.

[Goal]
write a file', 1.7988833381649775505e+09, 9, '', 'dc6310b2', 0);
INSERT INTO "line" VALUES (11, 'af35d526d7c7', '', '1. Write the file.', 1.79888333819970345495e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (12, '31f284517d12', 'owner', '[Roadie: carry out this run. Follow the plan unless the project proves it wrong, and check what is already done before you repeat a step. End with a short report of what you changed and how you checked it. A reviewer comes next.]

[Goal]
write a file

[Plan]
1. Write the file.', 1.79888333823223161697e+09, 10, '', '8864080e', 0);
INSERT INTO "line" VALUES (13, '31f284517d12', '', 'Wrote it.', 1.79888333826682019237e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (14, '6e158991d2ed', 'owner', '[Roadie: review this run. Another agent has worked on the goal. Its report is a claim, so judge by the files. List what is wrong or missing, precisely enough to be fixed. Your last line must be `VERDICT: PASS` if the goal is met, and else `VERDICT: FAIL`.]

[Goal]
write a file

[Plan]
1. Write the file.

[The worker''s report]
Wrote it.', 1.79888333828473567961e+09, 11, '', '966d1d3f', 0);
INSERT INTO "line" VALUES (15, '6e158991d2ed', '', 'VERDICT: PASS', 1.79888333830393099778e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (16, '31f284517d12', 'Roadie', '✅ The run has passed its review, in 1 round.

Goal: write a file

Plan: 1. Write the file.

Last review: VERDICT: PASS', 1.79888333830681061741e+09, 0, '', '', 1);
INSERT INTO "line" VALUES (17, 'cf6c8ef8e96e', 'owner', 'Delegate this.', 1.79888333797903919217e+09, 3, '1798883337.973692', 'ca3ce66f', 0);
INSERT INTO "line" VALUES (18, 'cf6c8ef8e96e', '', 'Delegated.', 1.79888333807585692409e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (19, 'cf6c8ef8e96e', 'owner', 'write a file', 1.79888333815135049824e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (20, 'cf6c8ef8e96e', 'owner', '[Roadie: carry out this run. Follow the plan unless the project proves it wrong, and check what is already done before you repeat a step. End with a short report of what you changed and how you checked it. A reviewer comes next.]

[Goal]
write a file

[Plan]
1. Write the file.', 1.79888333823223161697e+09, 10, '', '8864080e', 0);
INSERT INTO "line" VALUES (21, 'cf6c8ef8e96e', '', 'Wrote it.', 1.79888333826682019237e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (22, 'cf6c8ef8e96e', 'Roadie', '✅ The run has passed its review, in 1 round.

Goal: write a file

Plan: 1. Write the file.

Last review: VERDICT: PASS', 1.79888333830681061741e+09, 0, '', '', 1);
INSERT INTO "line" VALUES (23, '9465099ff2b1', 'host', 'You have joined the team.', 1.79888333838806486128e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (24, '9465099ff2b1', 'owner', '[2027-01-02 09:48 UTC, in C0000000004, owner, to you]
> lead: Open a room.', 1.7988833384000122547e+09, 15, '1798883338.393886', '88626a7c', 0);
INSERT INTO "line" VALUES (25, '9465099ff2b1', '', 'Opened it.', 1.798883338449201107e+09, 0, '', '', 0);
INSERT INTO "line" VALUES (26, '5a6e6bc42b6f', 'task 768b6c9d9d9a via host', 'Water the plants.', 1.79888333860773253435e+09, 16, '', '6a76ca27', 0);
INSERT INTO "line" VALUES (27, '5a6e6bc42b6f', '', 'Fine.', 1.79888333862554955478e+09, 0, '', '', 0);
INSERT INTO "mcp_token" VALUES (1, 'slack:U0000000051', 'tools', 'https://tools.example.com/mcp', 'TtYSDpyAzeqPGmeduxkh21l0toN9D/55nlhS40Z1kWn0tbNBlB+ZL9qNjbBWFq/tuc5TiAyco0qAYW5NEf7CthXAJDwqRiSXQ91/jhuw0eHGV8AxcbB2x6WySAozKMRW514BWmZYc29uwJX439Op', '[]', 0.0);
INSERT INTO "message" VALUES (1, 'slack', 'C0000000005', 'C0000000005', 'slack', 'C0000000005/1798883337.744404', '1798883337.744404', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', 'The password is xyzzy, or 合言葉.', 'prompt', '[]', 'f6e7c7b9b02d', 'settled', 0, 0, 0, 0.0, 'completed', 'Fine.', 1.79888333774843025203e+09);
INSERT INTO "message" VALUES (2, 'slack', 'C0000000005', 'C0000000005', 'slack', 'C0000000005/1798883337.880012', '1798883337.880012', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', 'Take a note.', 'prompt', '[{"name": "style.txt", "size": 9, "path": "{{home}}/.roadie/files/8cb2a66f89bf4a845bfd9954/style.txt", "source": "", "is_prompt": false, "is_voice": false, "duration_s": 0.0}]', 'f6e7c7b9b02d', 'settled', 0, 0, 0, 0.0, 'completed', 'Noted.', 1.79888333788453149797e+09);
INSERT INTO "message" VALUES (3, 'slack', 'C0000000004', '', 'slack', 'C0000000004/1798883337.973692', '1798883337.973692', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', 'Delegate this.', 'prompt', '[]', '31f284517d12', 'settled', 0, 0, 0, 0.0, 'completed', 'Delegated.', 1.79888333797673511497e+09);
INSERT INTO "message" VALUES (4, 'slack', 'C0000000004', '1798883337.973692', 'slack', 'C0000000004/1798883338.090826', '1798883338.090826', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '', 'prompt', '[]', '', 'settled', 0, 0, 0, 0.0, 'completed', '', 1.7988833380933191776e+09);
INSERT INTO "message" VALUES (5, 'slack', 'C0000000004', '1798883337.973692', 'slack', 'C0000000004/1798883338.105383', '1798883338.105383', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '', 'prompt', '[]', '', 'settled', 0, 0, 0, 0.0, 'completed', '', 1.79888333810805106163e+09);
INSERT INTO "message" VALUES (6, 'slack', 'C0000000004', '1798883337.973692', 'slack', 'C0000000004/1798883338.133956', '1798883338.133956', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '', 'prompt', '[]', '', 'settled', 0, 0, 0, 0.0, 'completed', '', 1.79888333813602876659e+09);
INSERT INTO "message" VALUES (7, 'slack', 'C0000000004', '1798883337.973692', 'slack', 'C0000000004/1798883338.148100', '1798883338.148100', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '', 'prompt', '[]', '', 'settled', 0, 0, 0, 0.0, 'completed', '', 1.7988833381499931812e+09);
INSERT INTO "message" VALUES (8, 'slack', 'C0000000004', '1798883337.973692', 'send', 'dbbc00d59d699a13', '1798883338.148100', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '', 'prompt', '[]', '31f284517d12', 'settled', 0, 0, 0, 0.0, 'completed', '', 1.79888333815151739121e+09);
INSERT INTO "message" VALUES (9, 'slack', 'C0000000004', '~run/bdb67556cf2d/0', 'run', 'bdb67556cf2d/0', '', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '[Roadie: plan this run. Another agent will follow your plan, and a third will check the result. Study the project, then answer with a short numbered list of steps, and how one can tell that the goal is met.]

[Earlier in the thread]
owner: Delegate this.
Agent: Delegated.

[Goal]
write a file', 'queued', '[]', 'af35d526d7c7', 'settled', 0, 0, 0, 0.0, 'completed', '1. Write the file.', 1.79888333815919160838e+09);
INSERT INTO "message" VALUES (10, 'slack', 'C0000000004', '1798883337.973692', 'run', 'bdb67556cf2d/1', '', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '[Roadie: carry out this run. Follow the plan unless the project proves it wrong, and check what is already done before you repeat a step. End with a short report of what you changed and how you checked it. A reviewer comes next.]

[Goal]
write a file

[Plan]
1. Write the file.', 'queued', '[]', '31f284517d12', 'settled', 0, 0, 0, 0.0, 'completed', 'Wrote it.', 1.79888333822899794574e+09);
INSERT INTO "message" VALUES (11, 'slack', 'C0000000004', '~run/bdb67556cf2d/2', 'run', 'bdb67556cf2d/2', '', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '[Roadie: review this run. Another agent has worked on the goal. Its report is a claim, so judge by the files. List what is wrong or missing, precisely enough to be fixed. Your last line must be `VERDICT: PASS` if the goal is met, and else `VERDICT: FAIL`.]

[Goal]
write a file

[Plan]
1. Write the file.

[The worker''s report]
Wrote it.', 'queued', '[]', '6e158991d2ed', 'settled', 0, 0, 0, 0.0, 'completed', 'VERDICT: PASS', 1.79888333828130292891e+09);
INSERT INTO "message" VALUES (12, 'slack', 'C0000000004', '1798883337.973692', 'slack', 'C0000000004/1798883338.328818', '1798883338.328818', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '', 'prompt', '[]', '', 'settled', 0, 0, 0, 0.0, 'completed', '', 1.79888333833086752891e+09);
INSERT INTO "message" VALUES (13, 'slack', 'C0000000004', '', 'send', 'c4e01231efeab1b8', '', '{"platform": "terminal", "id": "host", "name": "host", "rank": "host", "roles": [], "is_bot": false}', '', 'prompt', '[]', '9465099ff2b1', 'settled', 0, 0, 0, 0.0, 'completed', '', 1.79888333838824653627e+09);
INSERT INTO "message" VALUES (14, 'slack', 'C0000000004', '', 'slack', 'C0000000004/1798883338.393886', '', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '', 'prompt', '[]', '', 'settled', 0, 0, 0, 0.0, 'completed', '', 1.79888333839567828185e+09);
INSERT INTO "message" VALUES (15, 'slack', 'C0000000004', '', 'team', 'slack/C0000000004/1798883338.393886/lead', '1798883338.393886', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', '[2027-01-02 09:48 UTC, in C0000000004, owner, to you]
> lead: Open a room.', 'queued', '[]', '9465099ff2b1', 'settled', 0, 0, 0, 0.0, 'completed', 'Opened it.', 1.79888333839830398563e+09);
INSERT INTO "message" VALUES (16, 'slack', 'C0000000004', '', 'send', 'task/1a7bb067c16f', '', '{"platform": "terminal", "id": "host", "name": "task 768b6c9d9d9a via host", "rank": "host", "roles": [], "is_bot": false}', 'Water the plants.', 'queued', '[]', '5a6e6bc42b6f', 'settled', 0, 0, 0, 0.0, 'completed', 'Fine.', 1.7988833385993294716e+09);
INSERT INTO "message" VALUES (17, 'slack', 'D0000000052', '', 'slack', 'D0000000052/1798883338.717115', '', '{"platform": "slack", "id": "U0000000051", "name": "friend", "rank": "member", "roles": [], "is_bot": false}', '', 'prompt', '[]', '', 'settled', 0, 0, 0, 0.0, 'completed', '', 1.79888333872153949734e+09);
INSERT INTO "pairing" VALUES ('slack:U0000000051', 'friend', '', 1, 1.79888333872194766996e+09);
INSERT INTO "participant" VALUES (1, '9465099ff2b1', 'slack:U0000000003');
INSERT INTO "planned_run" VALUES ('bdb67556cf2d', 'slack', 'C0000000004', '1798883337.973692', '31f284517d12', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', 'write a file', 'passed', '✅ The run has passed its review, in 1 round.', 0, 0, 'review', 1, 3, 0, 0.0, '1. Write the file.', 'Wrote it.', 'VERDICT: PASS', 3, 3600.0, 10.0, 'cost', 1.01731061935424804687e-01, 0.0, 1.79888333815174961093e+09, 1.79888333830540156363e+09);
INSERT INTO "room" VALUES (1, 'slack', 'C0000000004', '1798883338.432423', 'C0000000004', 'issue-1');
INSERT INTO "rotation" VALUES ('main', '["test/scripted", "test/other"]');
INSERT INTO "run" VALUES ('2331e593bc3d', 'f6e7c7b9b02d', 1.79888333775107789043e+09, 1.7988833378700008393e+09, 'completed');
INSERT INTO "run" VALUES ('2e2242d8eb1c', 'f6e7c7b9b02d', 1.79888333789007258409e+09, 1.79888333796602368358e+09, 'completed');
INSERT INTO "run" VALUES ('547dd67bc60b', '31f284517d12', 1.79888333797892904274e+09, 1.79888333807624721527e+09, 'completed');
INSERT INTO "run" VALUES ('f4d7019222c4', 'af35d526d7c7', 1.79888333816489601139e+09, 1.79888333820193624498e+09, 'completed');
INSERT INTO "run" VALUES ('cd30922066ac', '31f284517d12', 1.79888333823216414446e+09, 1.79888333826811885832e+09, 'completed');
INSERT INTO "run" VALUES ('ceaa64113c3e', '6e158991d2ed', 1.79888333828466033936e+09, 1.79888333830777502053e+09, 'completed');
INSERT INTO "run" VALUES ('2456f570e192', '9465099ff2b1', 1.79888333839992737772e+09, 1.7988833384499650002e+09, 'completed');
INSERT INTO "run" VALUES ('8b0e7491dbb9', '5a6e6bc42b6f', 1.79888333860761570927e+09, 1.79888333862631201748e+09, 'completed');
INSERT INTO "run_mode" VALUES (1, 'slack', 'C0000000004', '1798883337.973692', 'auto');
INSERT INTO "session_total" VALUES ('2027-01-02', '31f284517d12', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/other', 1, 2650, 10, 0, 0, 2660, 2660, 0.0);
INSERT INTO "session_total" VALUES ('2027-01-02', '31f284517d12', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 3, 7384, 30, 0, 0, 7414, 7414, 0.0);
INSERT INTO "session_total" VALUES ('2027-01-02', '5a6e6bc42b6f', 'slack:C0000000004', '{{home}}/project', 'terminal:host', 'task 768b6c9d9d9a via host', 'test/scripted', 1, 2464, 10, 0, 0, 2474, 2474, 0.0);
INSERT INTO "session_total" VALUES ('2027-01-02', '6e158991d2ed', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/other', 1, 1856, 10, 0, 0, 1866, 1866, 0.0);
INSERT INTO "session_total" VALUES ('2027-01-02', '9465099ff2b1', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 2, 6549, 20, 0, 0, 6569, 6569, 0.0);
INSERT INTO "session_total" VALUES ('2027-01-02', 'af35d526d7c7', 'slack:C0000000004', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/other', 1, 1845, 10, 0, 0, 1855, 1855, 0.0);
INSERT INTO "session_total" VALUES ('2027-01-02', 'f6e7c7b9b02d', 'slack:C0000000005', '{{home}}/project', 'slack:U0000000003', 'owner', 'test/scripted', 3, 7568, 30, 0, 0, 7598, 7598, 0.0);
INSERT INTO "speech" VALUES (1, 'slack', 'C0000000004', '', 'slack/C0000000004/1798883338.393886', 'person', 'owner', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', 'lead: Open a room.', '[]', '1798883338.393886', '["lead"]', 0, 1, 1.79888333839388608933e+09);
INSERT INTO "speech" VALUES (2, 'slack', 'C0000000004', '', 'answer/15', 'teammate', 'lead', '{"platform": "slack", "id": "U0000000003", "name": "owner", "rank": "owner", "roles": [], "is_bot": false}', 'Opened it.', '[]', '', '[]', 0, 1, 1.79888333844987297061e+09);
INSERT INTO "task" VALUES ('768b6c9d9d9a', 'slack', 'C0000000004', '', 'terminal:host/dad2f9c946483eea8c808535', '{"platform": "terminal", "id": "host", "name": "host", "rank": "host", "roles": [], "is_bot": false}', 'Water the plants.', '[]', '{}', '', 0, '0 9 1 1 *', 'UTC', '0 9 1 1 *', 0.0, 0.0, 'run', 'paused', 0.0, '', '', 1, 0, 'completed', 1798883338.59491, 1.79888333851528787609e+09, 1.79888333867729640009e+09);
INSERT INTO "task_run" VALUES ('1a7bb067c16f', '768b6c9d9d9a', 'completed', '', '', 1, 16, '5a6e6bc42b6f', 1.79888333859444189072e+09, 1798883338.59491, 1.79888333863308262821e+09);
INSERT INTO "team_day" VALUES ('2027-01-02', 0.0, 6569);
INSERT INTO "teammate" VALUES ('lead', 'slack', 'C0000000004', '~team/lead/ba02f94a', '9465099ff2b1', '{"platform": "terminal", "id": "host", "name": "host", "rank": "host", "roles": [], "is_bot": false}', '', '', '', '["C0000000004", "C0000000004 1798883338.432423"]', 1, 1.79888333838652276987e+09);
INSERT INTO "thread_folder" VALUES (1, 'slack', 'C0000000004', '~team/lead/ba02f94a', '["{{home}}/project", "{{home}}/project/sub", "sub"]');
