-- write: mark
SELECT expires_at FROM state.mark_once('account', :account, 'contacted', :lasts);
